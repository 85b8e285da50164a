#include "fixture.h"

#include <ftw.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

static char folder[64], output[1 << 16];
static const char *prefix = "";

uint8_t label_of(size_t sample)
{
    return (sample + sample / 7) % CLASSES;
}

uint8_t pixel_of(size_t sample, size_t pixel)
{
    const size_t noise = (sample * 131 + pixel * pixel * 37 + sample * pixel * 17) % 128;
    return noise + (pixel / SIDE == label_of(sample) ? 128 : 0);
}

static void put_number(gzFile file, size_t number)
{
    for (int shift = 24; shift >= 0; shift -= 8)
        gzputc(file, (uint8_t)(number >> shift));
}

void write_idx(const char *path, size_t first, size_t count, size_t side)
{
    gzFile file = gzopen(path, strstr(path, ".gz") ? "wb" : "wbT");
    ck_assert_ptr_nonnull(file);
    put_number(file, side ? 0x803 : 0x801);
    put_number(file, count);
    for (int axis = 0; side && axis < 2; axis++)
        put_number(file, side);
    for (size_t sample = first; sample < first + count; sample++) {
        if (!side)
            gzputc(file, label_of(sample));
        for (size_t pixel = 0; pixel < side * side; pixel++)
            gzputc(file, pixel_of(sample, pixel));
    }
    ck_assert_int_eq(gzclose(file), Z_OK);
}

static void enter_folder(void)
{
    snprintf(folder, sizeof folder, "/tmp/talweg-train-XXXXXX");
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    setenv("FASHION_MNIST", folder, 1);
    write_idx("train-images-idx3-ubyte", 0, TRAIN_COUNT, SIDE);
    write_idx("train-labels-idx1-ubyte", 0, TRAIN_COUNT, 0);
    write_idx("t10k-images-idx3-ubyte", TRAIN_COUNT, TEST_COUNT, SIDE);
    write_idx("t10k-labels-idx1-ubyte", TRAIN_COUNT, TEST_COUNT, 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

TCase *add_data_case(Suite *suite, const char *name, const char *tags)
{
    TCase *tests = add_case(suite, name, tags);
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    return tests;
}

void launch_train_with(const char *launcher)
{
    prefix = launcher;
}

/* Returns the wait status. With NULL `words`, no signal is sent. */
static int run_until(const char *words, int signal_number, const char *arguments)
{
    char command[4096];
    snprintf(command, sizeof command, "echo $$; exec %s '%s' %s 2>&1", prefix, TALWEG_TRAIN,
             arguments);
    FILE *pipe = popen(command, "r"); /* NOLINT(cert-env33-c): users start it from a shell too */
    ck_assert(pipe && fgets(output, sizeof output, pipe));
    const pid_t process = (pid_t)strtol(output, NULL, 10);
    output[0] = '\0';
    for (char *end = output; end + 1 < output + sizeof output; end += strlen(end)) {
        if (!fgets(end, (int)(output + sizeof output - end), pipe))
            break;
        if (words && strstr(end, words))
            ck_assert_int_eq(kill(process, signal_number), 0);
    }
    return pclose(pipe);
}

const char *run_train(int status, const char *arguments)
{
    const int ending = run_until(NULL, 0, arguments);
    ck_assert_msg(WIFEXITED(ending) && WEXITSTATUS(ending) == status, "%s ended with 0x%x: %.2000s",
                  arguments, ending, output);
    return output;
}

const char *stop_train(int signal_number, const char *words, const char *arguments)
{
    const int ending = run_until(words, signal_number, arguments);
    ck_assert_msg(WIFSIGNALED(ending) && WTERMSIG(ending) == signal_number,
                  "%s ended with 0x%x: %.2000s", arguments, ending, output);
    return output;
}

void train_says(int status, const char *arguments, const char *words)
{
    run_train(status, arguments);
    HOLDS(output, words);
}

int rule_count(void)
{
    int count = 0;
    while (talweg_rule_at(NULL, count))
        count++;
    return count;
}

bool same_bytes(const char *path, const char *other_path)
{
    FILE *file = fopen(path, "rb"), *other = fopen(other_path, "rb");
    ck_assert(file && other);
    int byte, other_byte;
    do {
        byte = getc(file);
        other_byte = getc(other);
    } while (byte == other_byte && byte != EOF);
    fclose(file);
    fclose(other);
    return byte == other_byte;
}

double train_result(const char *arguments, const char *key)
{
    const char *line = strstr(run_train(0, arguments), "\n{");
    ck_assert_msg(line && strchr(line + 1, '\n') == output + strlen(output) - 1, "%s", output);
    json_t *summary = json_loads(line, 0, NULL);
    ck_assert_msg(json_is_number(json_object_get(summary, key)), "no %s in %s", key, line);
    const double value = json_number_value(json_object_get(summary, key));
    json_decref(summary);
    return value;
}
