#include "base/number.h"

#include <float.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>

static locale_t c_locale;
static once_flag c_locale_once = ONCE_FLAG_INIT;

static void create_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* Switches this thread alone, and returns the locale to go back to. */
static locale_t enter_c_locale(void)
{
    call_once(&c_locale_once, create_c_locale);
    return uselocale(c_locale);
}

double tw_parse_number(const char *text, const char **end)
{
    const locale_t callers = enter_c_locale();
    char *stop;
    const double value = strtod(text, &stop);
    uselocale(callers);
    if (end)
        *end = stop;
    return value;
}

tw_number_text tw_format_number(double value)
{
    const locale_t callers = enter_c_locale();
    tw_number_text number;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(number.text, sizeof number.text, "%.*g", digits, value);
        if (strtod(number.text, NULL) == value)
            break;
    }
    uselocale(callers);
    return number;
}

tw_number_text tw_format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    tw_number_text number;
    snprintf(number.text, sizeof number.text, "%.4g %s", amount, units[unit]);
    return number;
}
