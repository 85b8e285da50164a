#include "checkpoint/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A name past the limit is cut to one that is still past it, and so matches nothing. */
static tw_key key_of(const char *kind, const char *role, const char *name)
{
    tw_key key;
    snprintf(key.text, sizeof key.text, TW_RESERVED "%s/%s%s%s", kind, role, *role ? "/" : "",
             name);
    return key;
}

tw_key tw_record_key(const char *kind, const char *name)
{
    return key_of(kind, "", name);
}

const char *tw_name_in_key(const char *key, const char *kind)
{
    const tw_key prefix = tw_record_key(kind, "");
    const size_t length = strlen(prefix.text);
    return strncmp(key, prefix.text, length) == 0 ? key + length : NULL;
}

tw_key tw_weights_key(const char *tensor)
{
    if (strncmp(tensor, TW_RESERVED, strlen(TW_RESERVED)) == 0 ||
        strcmp(tensor, "__metadata__") == 0)
        return tw_record_key("weights", tensor);
    tw_key key;
    snprintf(key.text, sizeof key.text, "%s", tensor);
    return key;
}

tw_key tw_state_key(const char *role, const char *tensor)
{
    return key_of("state", role, tensor);
}

tw_key tw_side_key(unsigned format, const char *role, const char *tensor)
{
    return key_of(tw_formats[format].word, role, tensor);
}

tw_checksum_text tw_format_checksum(uint64_t checksum)
{
    tw_checksum_text out;
    snprintf(out.text, sizeof out.text, "%016" PRIx64, checksum);
    return out;
}

tw_preamble tw_preamble_of(unsigned format, uint64_t header_checksum, uint64_t data_checksum)
{
    tw_preamble out;
    out.length = snprintf(
        out.text, sizeof out.text,
        "{\"__metadata__\":{\"" TW_FORMAT_KEY "\":\"%u\",\"" TW_CHECKSUMS_KEY "\":\"%s %s\"",
        format, tw_format_checksum(header_checksum).text, tw_format_checksum(data_checksum).text);
    return out;
}
