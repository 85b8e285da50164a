/* Runs to save and compare, and the files that they go to. */
#ifndef TESTS_RUNS_H
#define TESTS_RUNS_H

#include <sys/types.h>

#include "checkpoint/zoo.h"
#include "support/fixture.h"

#define RUN "run.safetensors"

/* A case whose tests each start in an empty folder of their own. */
TCase *add_folder_case(Suite *suite, const char *name, const char *tags);
size_t count_files(void);

typedef struct {
    char *data; /* the test frees it */
    size_t size;
} bytes;

bytes read_bytes(const char *path);
void write_bytes(const char *path, const void *data, size_t size);
void assert_same_file(const char *a, const char *b);
/* A safetensors file, in which ' stands for ". */
void write_safetensors(const char *path, const char *header, const void *data, size_t size);
/* Copies a checkpoint to RUN with the first `old` replaced, and with checksums to match. */
void forge(const char *path, const char *old, const char *replacement);

talweg_optimizer *new_zoo(void);
talweg_tensor *tensor_named(talweg_optimizer *opt, const char *name);
double option_of(talweg_optimizer *opt, const char *group, const char *key);
talweg_checkpoint *open_checkpoint(const char *path);

void randomise(talweg_optimizer *opt, const char *role, uint64_t seed);
/* Steps `first` to `last`, each with a gradient that depends on its number alone. */
void train(talweg_optimizer *opt, int first, int last);
/* Every role but the gradient, every count, option and statistic. */
void assert_same_run(talweg_optimizer *actual, talweg_optimizer *expected);

/* Forks, which PoCL allows only before the device is open. */
pid_t start_process(void (*work)(int), int argument);
void await_success(pid_t process);

#endif
