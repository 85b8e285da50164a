#include "base/number.h"

#include <float.h>
#include <stdio.h>

tw_number_text tw_format_number(double value)
{
    tw_number_text number;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        tw_print_number(number.text, sizeof number.text, digits, value);
        if (tw_parse_number(number.text, NULL) == value)
            break;
    }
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
