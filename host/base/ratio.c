#include "base/ratio.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BASE = TW_MOST_SHARES + 1
};

tw_ratio tw_ratio_of(double value)
{
    const uint64_t digits = value < 0 ? (uint64_t)-value : 1;
    uint64_t unit = 1;
    while (digits / unit >= BASE)
        unit *= BASE;
    tw_ratio ratio = {0};
    for (; unit > 0; unit /= BASE)
        ratio.total += ratio.shares[ratio.count++] = digits / unit % BASE;
    return ratio;
}

bool tw_is_ratio(double value)
{
    double again;
    return value <= -BASE && value > -pow(BASE, TW_MOST_PARTS) &&
           tw_parse_ratio(&again, tw_word_of(tw_format_ratio(value).text)) && again == value;
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b > 0) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

bool tw_parse_ratio(double *out, tw_word text)
{
    uint64_t sizes[TW_MOST_PARTS], divisor = 0, digits = 0, total = 0;
    size_t count = 0;
    const char *at = text.start, *end = text.start + text.length;
    do {
        const double size = tw_parse_number(at, &at);
        if (count == TW_MOST_PARTS || !(size >= 1 && size <= UINT32_MAX) || size != floor(size))
            return false;
        divisor = common_divisor(sizes[count++] = (uint64_t)size, divisor);
    } while (at < end && *at++ == ':');
    if (at != end || end[-1] < '0' || end[-1] > '9')
        return false;
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] / divisor > TW_MOST_SHARES)
            return false;
        digits = digits * BASE + sizes[i] / divisor;
        total += sizes[i] / divisor;
    }
    *out = total == count ? (double)count : -(double)digits;
    return count > 1;
}

tw_number_text tw_format_ratio(double value)
{
    if (value >= 0)
        return tw_format_number(value);
    const tw_ratio ratio = tw_ratio_of(value);
    tw_number_text out;
    size_t length = 0;
    for (unsigned i = 0; i < ratio.count; i++)
        length += snprintf(out.text + length, sizeof out.text - length, "%s%u", i ? ":" : "",
                           ratio.shares[i]);
    return out;
}
