/* The tensors that a step updates, and the numbers in them. */
#ifndef BENCH_MODEL_H
#define BENCH_MODEL_H

#include "harness/session.h"

enum {
    MAX_RANK = 4,
    /* A model's random numbers repeat after this many elements, a prime, so that a short reference
     * run says what each of 10^9 elements must become. */
    PERIOD = 65521
};

typedef struct {
    size_t rank, shape[MAX_RANK];
    size_t first, count; /* among the model's elements */
} model_tensor;

typedef struct {
    model_tensor *tensors;
    size_t count;
    size_t elements, largest;
} bench_model;

typedef enum {
    FLAT, /* one vector, cut into pieces that any device can allocate */
    EQUAL_TENSORS,
    MATRICES, /* square ones, `side` long or as long as the elements allow */
    RAGGED,   /* three small matrices, whose sides no vector width divides */
    TABLE,    /* of embeddings, `side` long */
    RESNET_50,
    GPT_2,
    DISTILGPT_2,
    GPT_2_BLOCK /* the four matrices of one of its twelve */
} model_kind;

typedef struct {
    model_kind kind;
    size_t elements; /* of FLAT and TABLE, of all MATRICES, and of each of EQUAL_TENSORS */
    size_t tensors;  /* of EQUAL_TENSORS */
    size_t side;
} model_recipe;

/* The caller frees its tensors. */
bench_model model_create(model_recipe recipe);

typedef struct {
    float weights[PERIOD], gradients[PERIOD];
} model_numbers;

/* The same in every run, and exact in every storage format. */
const model_numbers *random_numbers(void);

/* Fills `out` with a tensor's share of numbers that repeat every PERIOD elements. */
void repeat_numbers(float *out, const float *period, const model_tensor *tensor);

#endif
