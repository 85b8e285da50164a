#include "rules/recipes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static recipe recipes[MAX_RECIPES];
static size_t recipe_count;

static void parse_recipe(recipe *out, const char *line)
{
    char shape[64];
    ck_assert_int_eq(sscanf(line, "%15s %63s %159[^\n]", out->source, shape, out->spec), 3);
    ck_assert_int_eq(sscanf(out->spec, "%31s", out->rule), 1);
    for (const char *length = strtok(shape, "x"); length; length = strtok(NULL, "x"))
        out->shape[out->rank++] = strtoul(length, NULL, 10);
}

static void parse_reference(recipe *owner, char *line)
{
    ck_assert_uint_lt(owner->reference_count, MAX_REFERENCES);
    reference *out = &owner->references[owner->reference_count++];
    out->step = (int)strtol(strtok(line, " "), NULL, 10);
    snprintf(out->role, sizeof out->role, "%s", strtok(NULL, " "));
    char *pair;
    for (size_t i = 0; i < SAMPLES && (pair = strtok(NULL, " ")); i++) {
        out->values[i] = strtod(pair, &pair);
        out->peaks[i] = strtod(pair + 1, NULL);
    }
}

static void load_recipes(void)
{
    FILE *file = fopen(TESTS_DIR "/rules/references.txt", "r");
    ck_assert_ptr_nonnull(file);
    char line[512];
    while (fgets(line, sizeof line, file)) {
        ck_assert_uint_lt(recipe_count, MAX_RECIPES);
        if (line[0] == ' ')
            parse_reference(&recipes[recipe_count - 1], line);
        else if (line[0] != '#')
            parse_recipe(&recipes[recipe_count++], line);
    }
    fclose(file);
}

const recipe *recipe_at(size_t index)
{
    if (recipe_count == 0)
        load_recipes();
    return index < recipe_count ? &recipes[index] : NULL;
}

talweg_tensor *add_recipe(talweg_optimizer *opt, const recipe *entry)
{
    char name[256];
    int length = 0;
    for (size_t i = 0; i < entry->rank; i++)
        length += sprintf(name + length, "%zu%c", entry->shape[i], i + 1 < entry->rank ? 'x' : ' ');
    snprintf(name + length, sizeof name - length, "%s", entry->spec);
    OK(talweg_add_group(opt, name, entry->spec));
    talweg_tensor *tensor;
    OK(talweg_add_tensor(&tensor, opt, name, entry->rank, entry->shape, name));
    return tensor;
}

static bool pools(const recipe *entry)
{
    return rule_named(entry->rule)->driver == TALWEG_POOLED;
}

talweg_optimizer *new_recipe_optimizer(size_t first)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    for (size_t i = first; recipe_at(i) && (i == first || !pools(recipe_at(i))); i++)
        add_recipe(opt, recipe_at(i));
    OK(talweg_allocate(opt));
    /* Prodigy builds on its first moves, which beside weights of 1 have only 3 bits in fp32. */
    if (strcmp(recipes[first].spec, "prodigy") != 0)
        write_start(opt);
    return opt;
}

static float start_at(size_t i, float uniform)
{
    return uniform * FLOATS(1, 0, 0, 0, 1, 0, 1, 0)[i % 8];
}

static float gradient_at(size_t i, float uniform)
{
    if (i % 8 == 5)
        return fabsf(uniform);
    if (i % 8 == 6)
        return uniform > 0.5F ? uniform : 0;
    return uniform * FLOATS(1, 1, 0x1p-7F, 0x1p-20F, 64, 1, 1, 0x1p-27F)[i % 8];
}

static void write_all(talweg_optimizer *opt, const char *role, uint64_t seed,
                      float (*value_at)(size_t, float))
{
    talweg_tensor *tensor;
    for (size_t index = 0; (tensor = talweg_tensor_at(opt, index)); index++) {
        const size_t count = role_size(tensor, role);
        float *values = random_floats(&(uint64_t){seed}, count);
        for (size_t i = 0; i < count; i++)
            values[i] = value_at(i, values[i]);
        write_role(tensor, role, values);
        free(values);
    }
}

void write_start(talweg_optimizer *opt)
{
    write_all(opt, "param", 1000, start_at);
}

void write_gradients(talweg_optimizer *opt, int step)
{
    write_all(opt, "grad", (uint64_t)step * step, gradient_at);
}
