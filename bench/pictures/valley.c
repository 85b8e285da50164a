/* The valley is f = (x^2 / CONDITION + (y - floor(x))^2) / 2, with its minimum at the origin. */
#include <math.h>

#include "pictures/pictures.h"
#include "pictures/svg.h"

enum {
    CONDITION = 100,
    STEPS = 80,
    COLUMNS = 2,
    PANEL_WIDTH = 390,
    PANEL_HEIGHT = 140,
    PANEL_PITCH = PANEL_HEIGHT + 34,
    MARGIN = 20,
    TOP = 92,
    SCALE = 33,     /* pixels to the unit */
    ORIGIN_X = 310, /* in a panel */
    CONTOUR_POINTS = 120
};

static const char *const specs[] = {"sgd", "sgd momentum=0.9", "nag", "adagrad", "rmsprop", "adam"};
static const float start[2] = {-8.5F, 1.5F};

typedef struct {
    double lr;
    double value; /* the highest of the last ten, so that a lucky pass does not count */
    float points[STEPS + 1][2];
} descent;

static double floor_at(double x)
{
    return 0.5 * sin(0.6 * x);
}

static double evaluate(float gradient[2], const float point[2])
{
    const double x = point[0], across = point[1] - floor_at(x);
    gradient[0] = (float)(x / CONDITION - across * 0.3 * cos(0.6 * x));
    gradient[1] = (float)across;
    return (x * x / CONDITION + across * across) / 2;
}

static bool walk(descent *path, talweg_optimizer *opt)
{
    talweg_tensor *point;
    TRY_TALWEG(talweg_set(opt, NULL, "lr", path->lr));
    TRY_TALWEG(talweg_add_tensor(&point, opt, "point", 1, (const size_t[]){2}, NULL));
    TRY_TALWEG(talweg_allocate(opt));
    TRY_TALWEG(talweg_write(point, "param", start, 2));
    for (size_t t = 0; t <= STEPS; t++) {
        float ahead[2], gradient[2];
        TRY_TALWEG(talweg_read(point, "iterate", path->points[t], 2));
        if (t + 10 > STEPS)
            path->value = fmax(path->value, evaluate(gradient, path->points[t]));
        TRY_TALWEG(talweg_read(point, "param", ahead, 2));
        evaluate(gradient, ahead);
        TRY_TALWEG(talweg_write(point, "grad", gradient, 2));
        TRY_TALWEG(talweg_step(opt));
    }
    return true;
}

/* Each rule gets the best of the same rates. */
static bool descend(descent *best, talweg_device *device, const char *spec)
{
    static const double rates[] = {0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 1.8, 3};
    for (size_t i = 0; i < COUNT(rates); i++) {
        talweg_optimizer *opt;
        TRY_TALWEG(talweg_optimizer_create(&opt, device, spec));
        descent path = {rates[i]};
        const bool ok = walk(&path, opt);
        talweg_optimizer_destroy(opt);
        TRY(ok);
        if (i == 0 || path.value < best->value)
            *best = path;
    }
    return true;
}

static void write_point(FILE *svg, double x, double y)
{
    fprintf(svg, "%.1f,%.1f ", ORIGIN_X + SCALE * x, PANEL_HEIGHT / 2.0 - SCALE * y);
}

static void define_valley(FILE *svg)
{
    fputs("<defs><marker id='step' markerWidth='4' markerHeight='4' refX='2' refY='2' "
          "markerUnits='userSpaceOnUse'><circle class='ours' cx='2' cy='2' r='1.7'/></marker>\n"
          "<g id='valley'>\n",
          svg);
    for (int level = 1; level <= 12; level++) {
        const double across = 0.2 * level - 0.1, along = across * sqrt(CONDITION);
        fputs("<polygon class='contour' points='", svg);
        for (int i = 0; i < CONTOUR_POINTS; i++) {
            const double angle = 2 * M_PI * i / CONTOUR_POINTS, x = along * cos(angle);
            write_point(svg, x, floor_at(x) + across * sin(angle));
        }
        fputs("'/>\n", svg);
    }
    fputs("</g></defs>\n", svg);
}

static void draw_panel(FILE *svg, size_t index, const descent *path)
{
    const int left = MARGIN + (int)(index % COLUMNS) * (PANEL_WIDTH + MARGIN);
    const int top = TOP + (int)(index / COLUMNS) * PANEL_PITCH;
    svg_text(svg, left, top - 7, "bold", "%s lr=%g", specs[index], path->lr);
    svg_text(svg, left + PANEL_WIDTH, top - 7, "faint right", "f ≤ %.1e", path->value);
    fprintf(svg,
            "<svg x='%d' y='%d' width='%d' height='%d'><use href='#valley'/>\n"
            "<polyline class='path' marker-start='url(#step)' marker-mid='url(#step)' points='",
            left, top, PANEL_WIDTH, PANEL_HEIGHT);
    for (size_t t = 0; t <= STEPS; t++)
        write_point(svg, path->points[t][0], path->points[t][1]);
    fprintf(svg, "'/>\n<circle class='peer' cx='%d' cy='%d' r='3.5'/></svg>\n", ORIGIN_X,
            PANEL_HEIGHT / 2);
}

bool draw_valley(talweg_device *device, const char *path)
{
    descent descents[COUNT(specs)];
    for (size_t i = 0; i < COUNT(specs); i++)
        TRY(descend(&descents[i], device, specs[i]));

    FILE *svg;
    const int rows = (COUNT(specs) + COLUMNS - 1) / COLUMNS;
    TRY(svg_open(&svg, path, COLUMNS * (PANEL_WIDTH + MARGIN) + MARGIN,
                 TOP + rows * PANEL_PITCH - 14, "Down one valley"));
    svg_text(svg, MARGIN, 53, "faint",
             "%d steps of each rule at its best rate. The valley curves %d times as sharply across "
             "as along.",
             STEPS, CONDITION);
    define_valley(svg);
    for (size_t i = 0; i < COUNT(specs); i++)
        draw_panel(svg, i, &descents[i]);
    return svg_close(svg, path);
}
