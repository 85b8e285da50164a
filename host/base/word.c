#include "base/word.h"

#include <string.h>

#include "base/error.h"

/* Each row holds words of one meaning: Talweg's, and those of other libraries. As a value, a
 * synonym is accepted. As an option's name it is refused, and the message gives the name to use. */
static const char *const synonyms[] = {
    "f64 fp64 float64 double torch.float64 torch.double dtypes.double",
    "f32 fp32 float32 torch.float32 torch.float dtypes.float",
    "f16 fp16 float16 half torch.float16 torch.half dtypes.half",
    "bf16 bfloat16 torch.bfloat16 dtypes.bfloat16",
    "off none",

    "lr learning_rate",
    "weight_decay wd",
    "decoupled_weight_decay decouple decoupled weight_decouple",
    "lower_bound lower lb",
    "upper_bound upper ub",
    "clip_value clipvalue",
    "clip_norm max_grad_norm max_norm global_clipnorm",
    "ema ema_decay",
    "schedule scheduler lr_scheduler_type",
    "warmup_steps warmup num_warmup_steps",
    "total_steps max_steps num_training_steps t_max",
    "micro_batches gradient_accumulation_steps",
    "beta1 beta_1 b1",
    "beta2 beta_2 b2",
    "beta3 beta_3 b3",
    "eps epsilon",
    "bias_correction use_bias_correction correct_bias",
    "max_iterations maxiter max_iter",
    "max_trials maxls",
    "history history_size maxcor",
    "gtol tolerance_grad",
};

tw_word tw_word_of(const char *text)
{
    return (tw_word){text, (int)strnlen(text, INT32_MAX)};
}

static int lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool tw_same_word(tw_word a, tw_word b)
{
    if (a.length != b.length)
        return false;
    for (int i = 0; i < a.length; i++)
        if (lower(a.start[i]) != lower(b.start[i]))
            return false;
    return true;
}

bool tw_word_is(tw_word word, const char *name)
{
    for (int i = 0; i < word.length; i++)
        if (!name[i] || lower(word.start[i]) != lower(name[i]))
            return false;
    return !name[word.length];
}

tw_word tw_word_at(const char *list, int index)
{
    tw_word word = {list, 0};
    for (int i = 0; i <= index; i++) {
        word.start += word.length;
        word.start += strspn(word.start, " ");
        word.length = (int)strcspn(word.start, " ");
    }
    return word;
}

static bool lists(const char *row, tw_word word)
{
    for (int i = 0; tw_word_at(row, i).length; i++)
        if (tw_same_word(word, tw_word_at(row, i)))
            return true;
    return false;
}

bool tw_means(tw_word a, tw_word b)
{
    for (size_t i = 0; i < TW_COUNT(synonyms); i++)
        if (lists(synonyms[i], a))
            return lists(synonyms[i], b);
    return tw_same_word(a, b);
}

bool talweg_are_synonyms(const char *a, const char *b)
{
    return a && b && tw_means(tw_word_of(a), tw_word_of(b));
}
