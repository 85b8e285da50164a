/* A tiny data set in a folder of the test's own, and talweg-train run on it. */
#ifndef TESTS_TRAIN_FIXTURE_H
#define TESTS_TRAIN_FIXTURE_H

#include <stdint.h>

#include "support/harness.h"

enum {
    TRAIN_COUNT = 90,
    TEST_COUNT = 40,
    SIDE = 3,
    PIXELS = SIDE * SIDE,
    CLASSES = 3
};

/* The test set follows the training set in this numbering. The label's row of pixels is bright. */
uint8_t label_of(size_t sample);
uint8_t pixel_of(size_t sample, size_t pixel);

/* A case whose tests each start in a new folder that holds the data set, not gzipped. */
TCase *add_data_case(Suite *suite, const char *name, const char *tags);

/* Writes a file of the samples from `first`: of labels if `side` is 0, else of images. It is
 * gzipped if its name says so. */
void write_idx(const char *path, size_t first, size_t count, size_t side);

/* Puts `launcher` before the command, for the rest of the test. */
void launch_train_with(const char *launcher);

/* Runs talweg-train with `arguments`, as a shell reads them, and checks its exit status. Returns
 * stdout and stderr together, valid until the next call. */
const char *run_train(int status, const char *arguments);

/* Sends talweg-train `signal_number` once it has printed `words`, and checks that it ends by that
 * signal. Returns the output, as run_train does. */
const char *stop_train(int signal_number, const char *words, const char *arguments);

#define HOLDS(text, words) ck_assert_msg(strstr(text, words), "no \"%s\" in: %s", words, text)

/* talweg-train must exit with `status`, and say `words`. */
void train_says(int status, const char *arguments, const char *words);

int rule_count(void);

/* Whether the two files hold the same bytes. */
bool same_bytes(const char *path, const char *other_path);

/* A number from the JSON that must be the output's last line. */
double train_result(const char *arguments, const char *key);

#endif
