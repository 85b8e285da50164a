#include <math.h>

#include "harness/table.h"
#include "pictures/pictures.h"
#include "pictures/svg.h"
#include "step/python.h"

enum {
    WIDTH = 840,
    TOP = 76,
    BAR_LEFT = 210,
    BAR_LENGTH = 360,
    ROW = 16,
    GAP = 12
};

typedef struct {
    const char *name, *label, *classes;
} legend;

static const legend headlines[] = {
    {"adamw", "AdamW"},
    {"rmsprop", "RMSProp"},
    {"adamw-bf16", "AdamW in bf16"},
    {"gpt2-adamw", "AdamW, GPT-2"},
    {"gpt2-clip", "Clip and AdamW, GPT-2"},
    {"gpt2-adafactor", "Adafactor, GPT-2"},
    {"recipe", "The full recipe"},
    {"tensors-1024", "1,024 small tensors"},
    {"lbfgs", "L-BFGS iteration"},
    {0},
};

static const legend contenders[] = {
    {"talweg", "Talweg", "ours"},
    {"fp32", "Talweg in fp32"},
    {"stream", "only moving the bytes"},
    {"torch", "PyTorch", "peer"},
    {"compiled", "torch.compile", "peer"},
    {"liblbfgs", "libLBFGS", "peer"},
    {"per-tensor", "a launch for each tensor"},
    {"clblast", "CLBlast calls"},
    {0},
};

/* A name that is not listed stands for itself. */
static legend look_up(const legend *list, const char *name)
{
    while (list->name && !is_named(list->name, name))
        list++;
    return (legend){list->name, list->name ? list->label : name,
                    list->classes ? list->classes : "other"};
}

static bool is_headline(const json_t *result)
{
    return look_up(headlines, text_of(result, "name")).name;
}

static bool is_shown(const bench_session *session, const json_t *result)
{
    size_t headline_count = 0;
    for (size_t i = 0; i < json_array_size(session->results); i++)
        headline_count += is_headline(json_array_get(session->results, i));
    return json_array_size(session->results) < COUNT(headlines) || headline_count == 0 ||
           is_headline(result);
}

static int height_of(const json_t *result)
{
    const size_t bars = json_array_size(json_object_get(result, "contenders"));
    return ROW * (int)(bars > 2 ? bars : 2) + GAP;
}

static void draw_result(FILE *svg, const json_t *result, int top)
{
    svg_text(svg, 20, top + 11, "bold", "%s", look_up(headlines, text_of(result, "name")).label);
    svg_text(svg, 20, top + 11 + ROW, "faint", "%.3g million values",
             number_of(result, "elements") / 1e6);

    const json_t *entries = json_object_get(result, "contenders");
    double longest = 0;
    for (size_t i = 0; i < json_array_size(entries); i++)
        longest = fmax(longest, number_of(json_array_get(entries, i), "seconds"));
    for (size_t i = 0; i < json_array_size(entries); i++, top += ROW) {
        const json_t *entry = json_array_get(entries, i);
        const legend who = look_up(contenders, text_of(entry, "name"));
        const double seconds = number_of(entry, "seconds");
        const double length = fmax(BAR_LENGTH * seconds / longest, 1);
        fprintf(svg, "<rect class='%s' x='%d' y='%d' width='%.1f' height='%d' rx='2'/>\n",
                who.classes, BAR_LEFT, top, length, ROW - 3);
        char ratio[32] = "";
        if (i > 0)
            snprintf(ratio, sizeof ratio, " (%.2f×)", number_of(entry, "time_over_talweg"));
        svg_text(svg, BAR_LEFT + length + 6, top + 11, i == 0 ? "bold" : "faint", "%s%s  %s %s",
                 format_seconds(seconds).text, ratio, who.label, text_of(entry, "form"));
    }
}

bool draw_chart(const bench_session *session, const char *path)
{
    size_t i;
    const json_t *result;
    int bottom = TOP;
    json_array_foreach (session->results, i, result)
        bottom += is_shown(session, result) ? height_of(result) : 0;

    FILE *svg;
    TRY(svg_open(&svg, path, WIDTH, bottom + 6, "The time of one step: shorter is faster"));
    const char *version = torch_version();
    svg_text(svg, 20, 53, "faint", "%s: %s%s%s", session->on_gpu ? "GPU" : "CPU",
             talweg_device_name(session->device), version ? "; PyTorch " : "",
             version ? version : "");
    int top = TOP;
    json_array_foreach (session->results, i, result)
        if (is_shown(session, result)) {
            draw_result(svg, result, top);
            top += height_of(result);
        }
    return svg_close(svg, path);
}
