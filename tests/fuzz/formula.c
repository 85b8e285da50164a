/* Any text is a formula or is refused, and none of it reaches the kernel. The input's first line
 * lists the parameters, and the rest is the formula. */
#include <string.h>

#include "fit/graph.h"
#include "fit/model.h"
#include "fit/names.h"
#include "fuzz.h"

static bool is_ours(tw_word name)
{
    static const char ours[] = "define FIT_TERMS INLINE void const return tw_vec tw_prepare "
                               "tw_evaluate FIT_CALLS int if call calls t p d x F e";
    for (int i = 0; tw_word_at(ours, i).length; i++)
        if (tw_same_name(tw_word_at(ours, i), name))
            return true;
    for (int i = 0; i < tw_operation_count; i++)
        if (tw_operations[i].code && tw_same_name(tw_word_of(tw_operations[i].code), name))
            return true;
    return false;
}

static void check_code(const char *code)
{
    for (const char *at = code; *at;) {
        const tw_word name = tw_name_at(at);
        EXPECT(name.length ? is_ours(name) : strchr("0123456789 \n#.,;=+-*/()[]{}", *at) != NULL);
        at += name.length ? name.length : 1;
    }
    EXPECT(!strstr(code, "/*") && !strstr(code, "//") && !strstr(code, "--"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup(size ? (const char *)data : "", size);
    EXPECT(text);
    char *formula = text + strcspn(text, "\n");
    if (*formula)
        *formula++ = '\0';
    tw_fit_model model;
    const talweg_status status =
        tw_fit_model_create(&model, &(talweg_fit_model){formula, text}, size % 2);
    EXPECT(status == TALWEG_OK || status == TALWEG_INVALID);
    if (status == TALWEG_OK)
        check_code(model.code.data);
    tw_fit_model_free(&model);
    free(text);
    return 0;
}
