/* The recipes of references.txt, nearly all in one optimizer so that each rule compiles once. */
#ifndef TESTS_RULES_RECIPES_H
#define TESTS_RULES_RECIPES_H

#include "support/fixture.h"

enum {
    MAX_RECIPES = 160,
    MAX_REFERENCES = 10,
    SAMPLES = 8
};

typedef struct {
    int step;
    char role[32];
    double values[SAMPLES], peaks[SAMPLES];
} reference;

typedef struct {
    char source[16], rule[32], spec[160];
    size_t rank, shape[TALWEG_MAX_RANK];
    reference references[MAX_REFERENCES];
    size_t reference_count;
} recipe;

/* NULL past the last. */
const recipe *recipe_at(size_t index);

/* Adds a tensor in a group of its own, whose name is the shape and the spec. */
talweg_tensor *add_recipe(talweg_optimizer *opt, const recipe *entry);
/* An allocated optimizer at the references' starting weights, whose tensor i follows recipe
 * first + i. It takes as many as can go together: a rule that pools its sums goes alone. */
talweg_optimizer *new_recipe_optimizer(size_t first);

/* The weights and gradients that the references were made with, for every tensor. */
void write_start(talweg_optimizer *opt);
void write_gradients(talweg_optimizer *opt, int step);

#endif
