/* talweg-bench: times Talweg beside the streaming limit and its peers. */
#define _GNU_SOURCE /* FNM_CASEFOLD */
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "workloads.h"

enum {
    QUICK_ELEMENTS = 1 << 22,
    FULL_ELEMENTS = 1 << 26
};

static const char contenders[] = "talweg, stream, torch, compiled, per-tensor, peak, clblast, "
                                 "fp32, random, short, muon, liblbfgs";

static const char usage[] =
    "usage: talweg-bench [OPTIONS] [WORKLOAD...]\n"
    "Times each workload, or those named; a name can be a pattern such as 'gpt2-*'.\n\n"
    "  --device D      gpu, cpu, an index or part of a name (default: the best GPU)\n"
    "  --with A,B      time only these beside Talweg, such as stream,torch\n"
    "  --after NAME    begin with the workload that follows this one\n"
    "  --quick         fewer elements and rounds, and none of the slow workloads\n"
    "  --elements N    the size of workloads that have none of their own (default: 2^26)\n"
    "  --json          print the results as one line of JSON, and the table on stderr\n"
    "  --output FILE   keep that JSON in a file, which is up to date after each workload\n"
    "  --check[=all]   test this device instead: each rule and each format, or every pair\n"
    "  --tune          search for this device's best tuning instead\n"
    "  --list          list the workloads\n"
    "  --list-devices  list the devices\n\n"
    "PyTorch takes part if python3, or the interpreter in TALWEG_PYTHON, can import it.\n";

typedef struct {
    const char *device, *output, *after;
    bool json, check, check_all, tune, list, list_devices, help;
    char **patterns; /* ends at a NULL */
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
    char words[256];
    snprintf(words, sizeof words, "%s", with);
    for (const char *word = strtok(words, ", "); word; word = strtok(NULL, ", "))
        if (!is_listed(word, contenders))
            return FAIL("there is no contender \"%s\"; choose from %s", word, contenders);
    return true;
}

static bool parse(bench_settings *out, bench_session *session, int argc, char **argv)
{
    /* clang-format off */
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'},   {"with", required_argument, NULL, 'w'},
        {"elements", required_argument, NULL, 'e'}, {"output", required_argument, NULL, 'o'},
        {"check", optional_argument, NULL, 'c'},    {"quick", no_argument, NULL, 'q'},
        {"json", no_argument, NULL, 'j'},           {"tune", no_argument, NULL, 't'},
        {"list", no_argument, NULL, 'l'},           {"list-devices", no_argument, NULL, 'L'},
        {"help", no_argument, NULL, 'h'},           {"after", required_argument, NULL, 'a'},
        {0},
    };
    for (int key; (key = getopt_long(argc, argv, "h", options, NULL)) != -1;)
        switch (key) {
        case 'd': out->device = optarg; break;
        case 'w': TRY(check_contenders(session->with = optarg)); break;
        case 'e': TRY(parse_elements(&session->elements, optarg)); break;
        case 'o': out->output = optarg; break;
        case 'a': out->after = optarg; break;
        case 'c':
            out->check = true;
            out->check_all = optarg;
            TRY(!optarg || is_named(optarg, "all") || FAIL("give --check, or --check=all"));
            break;
        case 'q': session->quick = true; break;
        case 'j': out->json = true; break;
        case 't': out->tune = true; break;
        case 'l': out->list = true; break;
        case 'L': out->list_devices = true; break;
        case 'h': out->help = true; break;
        default: return FAIL("--help lists the options");
        }
    /* clang-format on */
    out->patterns = argv + optind;
    if (*out->patterns && (out->tune || out->check))
        return FAIL("--tune and --check take no workload; leave out \"%s\"", argv[optind]);
    if (session->elements == 0)
        session->elements = session->quick ? QUICK_ELEMENTS : FULL_ELEMENTS;
    session->full = !session->quick && !session->with && !*out->patterns;
    session->table = out->json ? stderr : stdout;
    return true;
}

static bool check_pattern(const char *pattern)
{
    bench_workload workload;
    for (size_t i = 0; workload_at(&workload, i); i++)
        if (fnmatch(pattern, workload.name, FNM_CASEFOLD) == 0)
            return true;
    return FAIL("no workload is named \"%s\"; --list shows them", pattern);
}

/* `running` names the workload that is about to start, or is NULL at the end. */
static bool print_json(FILE *file, const bench_session *session, const char *running)
{
    /* clang-format off */
    json_t *report = json_pack("{ss ss ss ss ss ss ss? sb sI sI sO ss? sO}",
        "version", talweg_version(), "device", talweg_device_name(session->device),
        "platform", session->platform, "driver", session->driver,
        "device_kind", session->on_gpu ? "gpu" : "cpu",
        "tuning", talweg_device_tuning(session->device), "torch", torch_version(),
        "quick", session->quick, "elements", (json_int_t)session->elements,
        "failures", (json_int_t)session->failures, "failed", session->failed, "running", running,
        "workloads", session->results);
    /* clang-format on */
    const bool ok = json_dumpf(report, file, JSON_REAL_PRECISION(6)) == 0 && fputc('\n', file) > 0;
    json_decref(report);
    return (ok && fflush(file) == 0) || FAIL("cannot write the results: %s", strerror(errno));
}

/* Rewrites the file, so that a crash loses only the running workload. A pipe gets the last version
 * alone. */
static bool save(FILE *output, const bench_session *session, const char *running)
{
    if (!output)
        return true;
    const bool emptied = fseek(output, 0, SEEK_SET) == 0 && ftruncate(fileno(output), 0) == 0;
    return (running && !emptied) || print_json(output, session, running);
}

static bool is_wanted(const bench_settings *settings, bool quick, bench_workload workload)
{
    const bool slow = workload.model.kind >= GPT_2 || workload.model.elements > 50000000;
    bool wanted = !*settings->patterns && !(quick && slow);
    for (char **pattern = settings->patterns; *pattern; pattern++)
        wanted |= fnmatch(*pattern, workload.name, FNM_CASEFOLD) == 0;
    return wanted;
}

static bool run_workloads(const bench_settings *settings, bench_session *session, FILE *output)
{
    bench_workload workload;
    bool begun = !settings->after;
    for (size_t i = 0; workload_at(&workload, i); i++) {
        const bool wanted = begun && is_wanted(settings, session->quick, workload);
        begun = begun || fnmatch(settings->after, workload.name, FNM_CASEFOLD) == 0;
        if (wanted && settings->list) {
            printf("%-20s %s\n", workload.name, workload.about);
        } else if (wanted) {
            TRY(save(output, session, workload.name));
            const size_t failures = session->failures;
            race_workload(session, workload);
            if (session->failures > failures)
                json_array_append_new(session->failed, json_string(workload.name));
        }
    }
    return true;
}

static bool benchmark(const bench_settings *settings, bench_session *session, FILE *output)
{
    TRY(settings->list || (open_device(session, settings->device) && advise_on_cards(stderr)));
    TRY(settings->tune ? tune(session) : run_workloads(settings, session, output));
    if (torch_version())
        fprintf(session->table, "\nPyTorch is version %s.\n", torch_version());
    TRY(!settings->json || settings->list || print_json(stdout, session, NULL));
    TRY(save(output, session, NULL));
    return session->failures == 0 || FAIL("workloads that failed: %zu", session->failures);
}

static bool carry_out(const bench_settings *settings, bench_session *session)
{
    if (settings->help)
        return fputs(usage, stdout) >= 0;
    if (settings->list_devices)
        return list_devices();
    if (settings->check)
        return check_device(session, settings->device, settings->check_all);
    for (char **pattern = settings->patterns; *pattern; pattern++)
        TRY(check_pattern(*pattern));
    TRY(!settings->after || check_pattern(settings->after));
    FILE *output = NULL;
    if (settings->output && !settings->list && !(output = fopen(settings->output, "w")))
        return FAIL("cannot write %s: %s", settings->output, strerror(errno));
    const bool ok = benchmark(settings, session, output);
    return (!output || fclose(output) == 0) && ok;
}

int main(int argc, char **argv)
{
#ifdef __GLIBC__
    /* A CPU device's buffers then reuse the last workload's pages, and save minutes of faults. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
#endif

    bench_settings settings = {0};
    bench_session session = {0};
    if (!parse(&settings, &session, argc, argv))
        return 2;
    session.results = json_array();
    session.failed = json_array();
    const bool ok = carry_out(&settings, &session);
    stop_python();
    talweg_device_close(session.device);
    json_decref(session.results);
    json_decref(session.failed);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
