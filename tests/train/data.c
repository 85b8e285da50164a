#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/mnist.h"
#include "fixture.h"

#define IMAGES "train-images-idx3-ubyte"

static const char *const spellings[] = {IMAGES, IMAGES ".gz", "train-images.idx3-ubyte",
                                        "train-images.idx3-ubyte.gz"};

/* Writes the training images under another name, and returns the file's size. */
static off_t respell(const char *name)
{
    unlink(IMAGES);
    write_idx(name, 0, TRAIN_COUNT, SIDE);
    struct stat status;
    ck_assert_int_eq(stat(name, &status), 0);
    return status.st_size;
}

static void overwrite(const char *path, long offset, const char *bytes)
{
    FILE *file = fopen(path, "r+b");
    ck_assert(file && fseek(file, offset, SEEK_SET) == 0 && fputs(bytes, file) >= 0);
    fclose(file);
}

static void check_split(const mnist_split *split, size_t first, size_t count)
{
    ck_assert_uint_eq(split->count, count);
    ck_assert_uint_eq(split->pixels, PIXELS);
    for (size_t i = 0; i < count * PIXELS; i++) {
        ck_assert_uint_eq(split->images[i], pixel_of(first + i / PIXELS, i % PIXELS));
        ck_assert_uint_eq(split->labels[i / PIXELS], label_of(first + i / PIXELS));
    }
}

START_TEST(each_spelling_gives_the_same_samples)
{
    respell(spellings[_i]);
    mnist data;
    ck_assert(mnist_load(&data, NULL));
    check_split(&data.train, 0, TRAIN_COUNT);
    check_split(&data.test, TRAIN_COUNT, TEST_COUNT);
    ck_assert_uint_eq(data.classes, CLASSES);
    mnist_free(&data);
}
END_TEST

START_TEST(a_folder_with_a_files_name_does_not_hide_the_archive)
{
    respell(IMAGES ".gz");
    ck_assert_int_eq(mkdir(IMAGES, 0700), 0);
    mnist data;
    ck_assert(mnist_load(&data, "."));
    mnist_free(&data);
}
END_TEST

START_TEST(a_truncated_file_is_named_with_the_remedy)
{
    const char *name = spellings[_i];
    const off_t size = respell(name), cuts[] = {size - 1, size / 2, 14, 3, 0};
    char words[128];
    snprintf(words, sizeof words, "%s is truncated; download or unpack it again", name);
    for (size_t i = 0; i < COUNT(cuts); i++) {
        ck_assert_int_eq(truncate(name, cuts[i]), 0);
        train_says(1, "", words);
    }
}
END_TEST

START_TEST(a_wrong_checksum_is_corruption)
{
    overwrite(IMAGES ".gz", respell(IMAGES ".gz") - 8, "junk");
    train_says(1, "", IMAGES ".gz is corrupted");
}
END_TEST

START_TEST(bytes_past_the_last_image_are_corruption)
{
    overwrite(IMAGES, respell(IMAGES), "x");
    train_says(1, "", "more than the 90 images");
}
END_TEST

START_TEST(a_web_page_in_a_files_place_is_refused)
{
    overwrite(IMAGES, 0, "<!DOCTYPE html>");
    train_says(1, "", IMAGES " is a web page; download");
}
END_TEST

START_TEST(a_valid_file_of_another_kind_is_called_unsupported)
{
    overwrite(IMAGES, 3, "\x04");
    train_says(1, "", "has the rank 4, which is not supported; images need the rank 3, so convert");
    overwrite(IMAGES, 2, "\x0D\x03");
    train_says(1, "", "holds floats, which are not supported; convert them to unsigned bytes");
    overwrite(IMAGES, 0, "label,pixel1,pixel2\n");
    train_says(1, "", "is not an IDX file; convert it. Only IDX files");
    ck_assert_int_eq(rename(IMAGES, "train.csv"), 0);
    train_says(1, "", "are supported, and no CSV");
    train_says(1, "--data train.csv", "are supported, and no CSV");
}
END_TEST

START_TEST(a_header_past_the_limit_is_refused_unread)
{
    overwrite(IMAGES, 4, "\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f");
    train_says(1, "", "2 GiB");
}
END_TEST

START_TEST(files_from_different_data_sets_are_refused)
{
    write_idx("t10k-images-idx3-ubyte", 0, TEST_COUNT, SIDE + 1);
    train_says(1, "", "training images of 9 pixels but test images of 16");
    write_idx(IMAGES, 0, TRAIN_COUNT - 1, SIDE);
    train_says(1, "", "has 89 images but");
    write_idx(IMAGES, 0, 0, SIDE);
    train_says(1, "", "is empty");
}
END_TEST

START_TEST(a_folder_without_data_names_the_package)
{
    train_says(1, "--data elsewhere", "in elsewhere; install the package dataset-fashion-mnist");
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *files = add_data_case(suite, "files", "");
    tcase_add_loop_test(files, each_spelling_gives_the_same_samples, 0, COUNT(spellings));
    tcase_add_test(files, a_folder_with_a_files_name_does_not_hide_the_archive);
    tcase_add_loop_test(files, a_truncated_file_is_named_with_the_remedy, 0, 2);
    tcase_add_test(files, a_wrong_checksum_is_corruption);
    tcase_add_test(files, bytes_past_the_last_image_are_corruption);
    tcase_add_test(files, a_web_page_in_a_files_place_is_refused);
    tcase_add_test(files, a_valid_file_of_another_kind_is_called_unsupported);
    tcase_add_test(files, a_header_past_the_limit_is_refused_unread);
    tcase_add_test(files, files_from_different_data_sets_are_refused);
    tcase_add_test(files, a_folder_without_data_names_the_package);
}
