/* talweg-bench, run as a user runs it. No time is asserted. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "support/harness.h"

#define HOLDS(text, words) ck_assert_msg(strstr(text, words), "no \"%s\" in: %.2000s", words, text)

/* Returns stdout and stderr together, valid until the next call. */
static const char *run_bench(int status, const char *arguments)
{
    static char output[1 << 17];
    char command[4096];
    snprintf(command, sizeof command, "'%s' --quick --elements 70000 %s 2>&1", TALWEG_BENCH,
             arguments);
    FILE *pipe = popen(command, "r"); /* NOLINT(cert-env33-c): users start it from a shell too */
    ck_assert_ptr_nonnull(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    const int ending = pclose(pipe);
    ck_assert_msg(WIFEXITED(ending) && WEXITSTATUS(ending) == status, "%.2000s", output);
    return output;
}

static double figure(const json_t *report, size_t workload, size_t contender, const char *key)
{
    const json_t *result = json_array_get(json_object_get(report, "workloads"), workload);
    const json_t *entry = json_array_get(json_object_get(result, "contenders"), contender);
    return json_number_value(json_object_get(entry, key));
}

static double bytes_moved(const json_t *report, size_t workload, size_t contender)
{
    return figure(report, workload, contender, "gb_per_second") * 1e9 *
           figure(report, workload, contender, "seconds") / 70000;
}

START_TEST(a_run_reports_its_bytes_and_launches)
{
    const char *output = run_bench(0, "--json --with stream,per-tensor AdamW 'cl?p'");
    HOLDS(output, "| per-tensor ");
    const char *line = strstr(output, "{\"version\"");
    ck_assert_ptr_nonnull(line);
    json_t *report = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
    for (size_t contender = 0; contender < 3; contender++) {
        ck_assert_double_eq_tol(bytes_moved(report, 0, contender), 28, 0.01);
        ck_assert_double_eq_tol(figure(report, 0, contender, "bytes_per_parameter"), 16, 0.1);
        ck_assert_double_eq(figure(report, 0, contender, "launches"), 1);
    }
    ck_assert_double_eq_tol(bytes_moved(report, 1, 0), 32, 0.01);
    ck_assert_double_eq(figure(report, 1, 0, "launches"), 3);
    json_decref(report);
}

START_TEST(a_wrong_result_gets_no_time)
{
    setenv("LD_PRELOAD", LOST_LAUNCHES, true);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", true);
    const char *output = run_bench(1, "--json --with stream adamw lars sparse");
    HOLDS(output, "talweg is wrong");
    HOLDS(output, "workloads that failed: 3");
    HOLDS(output, "\"failed\": [\"adamw\", \"lars\", \"sparse\"]");
    ck_assert_ptr_null(strstr(output, "| talweg"));
}

START_TEST(the_check_reports_each_wrong_result)
{
    setenv("LD_PRELOAD", LOST_LAUNCHES, true);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", true);
    const char *output = run_bench(1, "--check");
    HOLDS(output, "talweg is wrong: element ");
    HOLDS(output, "FAILED muon in fp32");
    HOLDS(output, "FAILED adamw in bf16-q8");
    ck_assert_ptr_null(strstr(output, "\nok "));
}

START_TEST(the_check_passes_every_rule_on_a_sound_device)
{
    const char *output = run_bench(0, "--check");
    HOLDS(output, talweg_device_name(test_device()));
    HOLDS(output, "ok     adamw in q8");
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        char line[64];
        snprintf(line, sizeof line, "ok     %s in fp32", rule->name);
        HOLDS(output, line);
    }
}

START_TEST(a_container_without_nvidia_icd_is_told_what_to_do)
{
    setenv("OCL_ICD_VENDORS", POCL_ALONE, true);
    setenv("LD_PRELOAD", UNLISTED_CARD, true);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", true);
    HOLDS(run_bench(0, "--with fp32 adamw"), "> /etc/OpenCL/vendors/nvidia.icd");
}

START_TEST(a_mistyped_argument_is_refused_by_name)
{
    HOLDS(run_bench(1, "adamx"), "no workload is named \"adamx\"");
    HOLDS(run_bench(1, "--after adamx"), "no workload is named \"adamx\"");
    HOLDS(run_bench(2, "--with pytorch"), "there is no contender \"pytorch\"");
    HOLDS(run_bench(2, "--elements 1.5"), "give a whole number");
    HOLDS(run_bench(1, "--output /dev/null/run.json adamw"), "cannot write /dev/null/run.json");
}

START_TEST(every_rule_and_format_passes_its_check)
{
    char arguments[2048] = "--with short 'adamw-*' recipe resnet50-bound sparse lbfgs 'zero-*'";
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        const size_t used = strlen(arguments);
        snprintf(arguments + used, sizeof arguments - used, " %s", rule->name);
    }
    HOLDS(run_bench(0, arguments), "| muon ");
}

START_TEST(the_library_takes_what_tuning_finds)
{
    const char key[] = "TALWEG_PROFILE='", *found = strstr(run_bench(0, "--tune"), key);
    ck_assert_ptr_nonnull(found);
    found += strlen(key);
    char tuning[96];
    snprintf(tuning, sizeof tuning, "%.*s", (int)strcspn(found, "'"), found);
    OK(talweg_device_tune(test_device(), tuning));
    ck_assert_str_eq(talweg_device_tuning(test_device()), tuning);
}

void add_tests(Suite *suite)
{
    TCase *quick = add_case(suite, "quick", ""), *all = add_case(suite, "all", "large");
    tcase_add_test(quick, a_run_reports_its_bytes_and_launches);
    tcase_add_test(quick, a_wrong_result_gets_no_time);
    tcase_add_test(quick, a_mistyped_argument_is_refused_by_name);
    tcase_add_test(add_case(suite, "advice", "pocl"),
                   a_container_without_nvidia_icd_is_told_what_to_do);
    tcase_add_test(all, every_rule_and_format_passes_its_check);
    tcase_add_test(all, the_check_reports_each_wrong_result);
    tcase_add_test(all, the_check_passes_every_rule_on_a_sound_device);
    tcase_add_test(all, the_library_takes_what_tuning_finds);
}
