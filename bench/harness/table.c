#include "harness/session.h"

#define ROW "| %-19s | %-20s | %9s | %6s | %6s | %9s | %8s | %7s | %8s |\n"

typedef struct {
    char text[24];
} label;

static label format_number(double value, int decimals, const char *unit)
{
    label out = {""};
    if (value > 0)
        snprintf(out.text, sizeof out.text, "%.*f%s", decimals, value, unit);
    return out;
}

static label format_digits(double value, const char *unit)
{
    return format_number(value, value < 9.995 ? 2 : value < 99.95, unit);
}

static label format_seconds(double seconds)
{
    if (seconds < 1e-3)
        return format_digits(seconds * 1e6, " us");
    return seconds < 1 ? format_digits(seconds * 1e3, " ms") : format_digits(seconds, " s");
}

static void print_heading(const bench_session *session)
{
    fprintf(session->table, "Talweg %s on %s (%s)\n\n", talweg_version(),
            talweg_device_name(session->device), talweg_device_tuning(session->device));
    fprintf(session->table, ROW, "Workload", "Contender", "Time", "Spread", "GB/s", "Of stream",
            "Launches", "B/param", "/ Talweg");
    fprintf(session->table, ROW, "---", "---", "--:", "--:", "--:", "--:", "--:", "--:", "--:");
}

void print_result(const bench_session *session, const json_t *result)
{
    if (result == json_array_get(session->results, 0))
        print_heading(session);
    const json_t *contenders = json_object_get(result, "contenders");
    for (size_t i = 0; i < json_array_size(contenders); i++) {
        const json_t *entry = json_array_get(contenders, i);
        char name[96];
        snprintf(name, sizeof name, "%s %s", TEXT_OF(entry, "name"), TEXT_OF(entry, "form"));
        fprintf(session->table, ROW, i ? "" : TEXT_OF(result, "name"), name,
                format_seconds(NUMBER_OF(entry, "seconds")).text,
                format_number(100 * NUMBER_OF(entry, "spread"), 1, "%").text,
                format_digits(NUMBER_OF(entry, "gb_per_second"), "").text,
                format_number(100 * NUMBER_OF(entry, "share_of_stream"), 0, "%").text,
                format_number(NUMBER_OF(entry, "launches"), 0, "").text,
                format_number(NUMBER_OF(entry, "bytes_per_parameter"), 2, "").text,
                format_digits(i ? NUMBER_OF(entry, "time_over_talweg") : 0, "x").text);
    }
    fflush(session->table);
}
