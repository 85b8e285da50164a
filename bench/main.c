/* talweg-bench: times Talweg beside the streaming limit and its peers. */
#include <ctype.h>
#include <getopt.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/targets.h"
#include "pictures/pictures.h"
#include "pictures/svg.h"
#include "step/python.h"
#include "step/tune.h"
#include "workloads.h"

enum {
    QUICK_ELEMENTS = 1 << 22,
    FULL_ELEMENTS = 1 << 26
};

static void (*const families[])(bench_session *) = {
    race_steps, race_host_time, race_zero_gradients, race_sparse_rows, race_lbfgs,
};

static const char *const contenders[] = {
    "talweg",  "stream", "torch",  "compiled", "per-tensor",
    "clblast", "fp32",   "random", "short",    "liblbfgs",
};

static const char usage[] =
    "usage: talweg-bench [OPTIONS] [WORKLOAD...]\n"
    "Times each workload, or those named; a name can be a pattern such as 'gpt2-*'.\n\n"
    "  --device D      gpu, cpu, an index or part of a name (default: the best GPU)\n"
    "  --with A,B      time only these beside Talweg, such as stream,torch\n"
    "  --quick         fewer elements and rounds, and none of the slow workloads\n"
    "  --elements N    the size of workloads that have none of their own (default: 2^26)\n"
    "  --json          print the results as one line of JSON, and the table on stderr\n"
    "  --chart FILE    where the chart goes (default: talweg-bench.svg, if no workload is named)\n"
    "  --tune          search for this device's best tuning instead\n"
    "  --valley FILE   draw the rules' paths down a valley instead\n"
    "  --list          list the workloads\n"
    "  --list-devices  list the devices\n\n"
    "PyTorch takes part if python3, or the interpreter in TALWEG_PYTHON, can import it.\n";

typedef struct {
    const char *device, *chart, *valley;
    bool json, tune, list, list_devices, help;
} bench_settings;

static bool parse_elements(size_t *out, const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (*end == '^' && isdigit((unsigned char)end[1]))
        value = pow(value, strtod(end + 1, &end));
    if (*end || !(value >= 1 && value <= 1e11) || value != floor(value))
        return FAIL("--elements \"%s\": give a whole number up to 1e11, as in 4096, 1e6 or 2^24",
                    text);
    *out = (size_t)value;
    return true;
}

static bool check_contenders(const char *with)
{
    while (*(with += strspn(with, ", "))) {
        char word[64];
        const size_t length = strcspn(with, ", ");
        snprintf(word, sizeof word, "%.*s", (int)length, with);
        with += length;
        size_t i = 0;
        while (i < COUNT(contenders) && !is_named(word, contenders[i]))
            i++;
        if (i < COUNT(contenders))
            continue;
        complain("there is no contender \"%s\"; choose from:", word);
        for (i = 0; i < COUNT(contenders); i++)
            fprintf(stderr, "  %s\n", contenders[i]);
        return false;
    }
    return true;
}

static bool parse(bench_settings *out, bench_session *session, int argc, char **argv)
{
    /* clang-format off */
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'},   {"with", required_argument, NULL, 'w'},
        {"elements", required_argument, NULL, 'e'}, {"chart", required_argument, NULL, 'c'},
        {"valley", required_argument, NULL, 'v'},   {"quick", no_argument, NULL, 'q'},
        {"json", no_argument, NULL, 'j'},           {"tune", no_argument, NULL, 't'},
        {"list", no_argument, NULL, 'l'},           {"list-devices", no_argument, NULL, 'L'},
        {"help", no_argument, NULL, 'h'},           {0},
    };
    for (int key; (key = getopt_long(argc, argv, "h", options, NULL)) != -1;)
        switch (key) {
        case 'd': out->device = optarg; break;
        case 'w': TRY(check_contenders(session->with = optarg)); break;
        case 'e': TRY(parse_elements(&session->elements, optarg)); break;
        case 'c': out->chart = optarg; break;
        case 'v': out->valley = optarg; break;
        case 'q': session->quick = true; break;
        case 'j': out->json = true; break;
        case 't': out->tune = true; break;
        case 'l': out->list = true; break;
        case 'L': out->list_devices = true; break;
        case 'h': out->help = true; break;
        default: return FAIL("--help lists the options");
        }
    /* clang-format on */
    session->patterns = argv + optind;
    session->pattern_count = (size_t)(argc - optind);
    if (session->pattern_count > MAX_PATTERNS)
        return FAIL("name at most %d workloads, or use patterns", MAX_PATTERNS);
    if (session->pattern_count > 0 && (out->tune || out->valley))
        return FAIL("--tune and --valley take no workload; leave out \"%s\"", argv[optind]);
    if (session->elements == 0)
        session->elements = session->quick ? QUICK_ELEMENTS : FULL_ELEMENTS;
    if (!out->chart && session->pattern_count == 0 && !out->tune)
        out->chart = "talweg-bench.svg";
    session->table = out->json ? stderr : stdout;
    return true;
}

static void offer_workloads(bench_session *session, bench_phase phase)
{
    session->phase = phase;
    for (size_t i = 0; i < COUNT(families); i++)
        families[i](session);
}

static bool check_patterns(bench_session *session)
{
    offer_workloads(session, MATCHING);
    for (size_t i = 0; i < session->pattern_count; i++)
        if (!session->matched[i])
            return FAIL("no workload is named \"%s\"; --list shows them", session->patterns[i]);
    return true;
}

static bool print_json(const bench_session *session)
{
    /* clang-format off */
    json_t *report = json_pack("{ss ss ss ss ss? sb sI sO}",
        "version", talweg_version(),
        "device", talweg_device_name(session->device),
        "device_kind", session->on_gpu ? "gpu" : "cpu",
        "tuning", talweg_device_tuning(session->device),
        "torch", torch_version(),
        "quick", session->quick,
        "failures", (json_int_t)session->failures,
        "workloads", session->results);
    /* clang-format on */
    const bool ok = json_dumpf(report, stdout, JSON_REAL_PRECISION(6)) == 0 && puts("") >= 0;
    json_decref(report);
    return ok || FAIL("cannot print the results");
}

static bool benchmark(const bench_settings *settings, bench_session *session)
{
    TRY(open_device(session, settings->device));
    if (settings->valley)
        return draw_valley(session->device, settings->valley);
    TRY(!settings->chart || svg_probe(settings->chart));
    if (settings->tune)
        TRY(tune(session));
    else
        offer_workloads(session, TIMING);

    /* The targets are for the full sizes. */
    if (!session->quick && session->elements == FULL_ELEMENTS)
        print_targets(session);
    if (torch_version())
        fprintf(session->table, "\nPyTorch is version %s.\n", torch_version());
    TRY(!settings->json || print_json(session));
    if (settings->chart) {
        TRY(draw_chart(session, settings->chart));
        remark("the chart is in %s", settings->chart);
    }
    return session->failures == 0 || FAIL("workloads that failed: %zu", session->failures);
}

static bool carry_out(const bench_settings *settings, bench_session *session)
{
    if (settings->help)
        return fputs(usage, stdout) >= 0;
    if (settings->list_devices)
        return list_devices();
    TRY(check_patterns(session));
    if (!settings->list)
        return benchmark(settings, session);
    offer_workloads(session, LISTING);
    return true;
}

int main(int argc, char **argv)
{
    /* Unpinned, PoCL's threads often share a core, and every time doubles. */
    setenv("POCL_AFFINITY", "1", false);
    /* A CPU device's buffers then reuse the last workload's pages, which saves minutes of faults.
     */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);

    bench_settings settings = {0};
    bench_session session = {.results = json_array()};
    if (!parse(&settings, &session, argc, argv)) {
        json_decref(session.results);
        return 2;
    }
    const bool ok = carry_out(&settings, &session);
    stop_python();
    talweg_device_close(session.device);
    json_decref(session.results);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
