/* Labelled images in MNIST's file format (IDX), gzipped or not. */
#ifndef EXAMPLES_MNIST_H
#define EXAMPLES_MNIST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t count;
    size_t pixels;   /* in one image */
    uint8_t *images; /* count by pixels, from 0 to 255 */
    uint8_t *labels;
} mnist_split;

typedef struct {
    mnist_split train, test;
    size_t classes; /* the largest label, plus one */
} mnist;

/* A NULL `folder` takes FASHION_MNIST if it is set, else the folder of Debian's package. */
bool mnist_load(mnist *out, const char *folder);
/* Takes a zeroed data set too, which is what a failed load leaves. */
void mnist_free(mnist *data);

#endif
