/* Spec strings: a name, then options. "adamw lr=3e-4, Weight_Decay = 0.1" */
#ifndef TW_BASE_SPEC_H
#define TW_BASE_SPEC_H

#include "base/option.h"
#include "base/text.h"

enum {
    TW_MAX_OPTIONS = 64,
    TW_MAX_SPEC_LENGTH = 65536
};

/* The values of a list of options. Plain data: copy it to try a change. */
typedef struct {
    const char *owner; /* the rule or solver, for messages */
    size_t count;
    const talweg_option *options[TW_MAX_OPTIONS];
    double values[TW_MAX_OPTIONS];
    bool given[TW_MAX_OPTIONS]; /* set by the user rather than by default */
} tw_spec;

/* Splits off the leading name, which has length 0 if `text` begins with an option. */
tw_word tw_spec_name(const char *text, const char **rest);

/* Appends a table that ends at a NULL name, at its initial values. */
void tw_spec_add(tw_spec *spec, const talweg_option *options);

/* The index of an option, or -1. */
int tw_spec_index(const tw_spec *spec, const char *key);
/* The same, refusing an unknown key with its synonym, or else with the list of known keys. */
talweg_status tw_spec_find(size_t *out, const tw_spec *spec, tw_word key);

/* These change nothing if they fail. With `defaults`, the value "default" unsets an option. */
talweg_status tw_spec_change(tw_spec *spec, const char *options, const tw_spec *defaults);
talweg_status tw_spec_set(tw_spec *spec, const char *key, double value);

static inline talweg_status tw_spec_parse(tw_spec *spec, const char *options)
{
    return tw_spec_change(spec, options, NULL);
}

/* Prints " key=value" for an option, in a form that parses back exactly. */
void tw_spec_print_option(tw_text *out, const tw_spec *spec, size_t index);

#endif
