/* The recipes of references.txt, all in one optimizer so that each rule compiles once. */
#ifndef TESTS_RULES_RECIPES_H
#define TESTS_RULES_RECIPES_H

#include "support/fixture.h"

enum {
    MAX_RECIPES = 128,
    MAX_REFERENCES = 8,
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
/* An allocated optimizer whose tensor i follows recipe i, at the references' starting weights. */
talweg_optimizer *new_recipe_optimizer(void);

/* The weights and gradients that the references were made with, for every tensor. */
void write_start(talweg_optimizer *opt);
void write_gradients(talweg_optimizer *opt, int step);

#endif
