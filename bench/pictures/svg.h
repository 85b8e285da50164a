/* What the pictures share: a card that follows the page's light or dark theme, and text. */
#ifndef BENCH_SVG_H
#define BENCH_SVG_H

#include <stdio.h>

#include "common/fail.h"

/* Whether `path` can be written, so that a long run does not end in a refusal. */
bool svg_probe(const char *path);

/* Shapes and text take the classes "ours", "peer", "other" and "faint"; text also "title", "bold"
 * and "right". */
bool svg_open(FILE **out, const char *path, int width, int height, const char *title);
bool svg_close(FILE *svg, const char *path);

void svg_text(FILE *svg, double x, double y, const char *classes, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

#endif
