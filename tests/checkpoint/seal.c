#include "checkpoint/seal.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

/* The format's number stands in place of the '?'. */
static const char opening[] = "{\"__metadata__\":{\"talweg/format\":\"?\",\"talweg/checksums\":\"";

enum {
    DIGITS = 33,
    PREAMBLE = sizeof opening - 1 + DIGITS + 1
};

void reseal(char *file, size_t size)
{
    uint64_t length;
    if (size < sizeof length)
        return;
    char *header = file + sizeof length;
    size -= sizeof length;
    json_error_t end;
    json_t *parsed = json_loadb(header, size, JSON_DISABLE_EOF_CHECK, &end);
    if (!parsed)
        return;
    json_decref(parsed);
    for (length = end.position; length < size && header[length] == ' ';)
        length++;
    memcpy(file, &length, sizeof length);
    if (length < PREAMBLE)
        return;
    for (size_t i = 0; opening[i]; i++)
        if (header[i] != opening[i] && opening[i] != '?')
            return;
    char digits[DIGITS + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64 " %016" PRIx64,
             XXH3_64bits(header + PREAMBLE, length - PREAMBLE),
             XXH3_64bits(header + length, size - length));
    memcpy(header + sizeof opening - 1, digits, DIGITS);
}
