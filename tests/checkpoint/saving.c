/* Whatever happens to a save, the path holds a whole checkpoint. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "checkpoint/runs.h"

#define PARTIAL RUN ".talweg-partial"

enum {
    LENGTH = 100000,
    NOBODY = 65534
};

/* The weights and the entry both hold `number`. */
static talweg_status save_number(single run, const char *path, int number)
{
    fill_role(run.w, "param", (float)number);
    const talweg_entry entry = {"number", &number, sizeof number};
    return talweg_save_with(run.opt, path, &entry, 1);
}

static int load_number(single run, talweg_checkpoint *file)
{
    int number;
    OK(talweg_checkpoint_read_entry(file, "number", &number, sizeof number));
    OK(talweg_load_from(run.opt, file));
    talweg_checkpoint_close(file);
    ck_assert_float_eq(read_first(run.w, "param"), (float)number);
    return number;
}

static mode_t mode_of(const char *path)
{
    struct stat about;
    ck_assert_int_eq(lstat(path, &about), 0);
    return about.st_mode;
}

START_TEST(a_full_disk_leaves_the_previous_file_and_no_other)
{
    const single run = new_single("adam", NULL, LENGTH);
    OK(save_number(run, RUN, 1));
    const bytes whole = read_bytes(RUN);
    struct rlimit unlimited;
    getrlimit(RLIMIT_FSIZE, &unlimited);
    signal(SIGXFSZ, SIG_IGN);
    const rlim_t limits[] = {0, 100, whole.size / 2, whole.size - 1};
    fill_role(run.w, "param", 2);
    const talweg_entry entry = {"number", &(int){2}, sizeof(int)};
    for (size_t i = 0; i < COUNT(limits); i++) {
        /* Check reports through a file, so nothing is asserted under the limit. */
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){limits[i], unlimited.rlim_max});
        const talweg_status status = talweg_save_with(run.opt, RUN, &entry, 1);
        setrlimit(RLIMIT_FSIZE, &unlimited);
        REFUSED(status, TALWEG_IO_ERROR, RUN ": cannot write: File too large");
        ck_assert_uint_eq(count_files(), 1);
    }
    ck_assert_int_eq(load_number(run, open_checkpoint(RUN)), 1);
    free(whole.data);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(an_open_file_outlasts_the_next_save)
{
    const single run = new_single("adam", NULL, 1);
    OK(save_number(run, RUN, 1));
    talweg_checkpoint *file = open_checkpoint(RUN);
    OK(save_number(run, RUN, 2));
    ck_assert_int_eq(load_number(run, file), 1);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(links_are_followed_and_permissions_kept)
{
    const single run = new_single("adam", NULL, 1);
    ck_assert(mkdir("disk", 0700) == 0 && symlink("disk/link", RUN) == 0);
    ck_assert_int_eq(symlink("real", "disk/link"), 0);
    umask(027);
    OK(save_number(run, RUN, 1));
    ck_assert_uint_eq(mode_of("disk/real"), S_IFREG | 0640);
    ck_assert_int_eq(chmod("disk/real", 0604), 0);
    OK(save_number(run, RUN, 2));
    ck_assert_uint_eq(mode_of("disk/real"), S_IFREG | 0604);
    ck_assert(S_ISLNK(mode_of(RUN)) && S_ISLNK(mode_of("disk/link")));
    ck_assert_int_eq(load_number(run, open_checkpoint("disk/real")), 2);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_path_that_cannot_take_a_file_is_refused)
{
    const single run = new_single("adam", FLOATS(1), 1);
    ck_assert(mkdir("folder", 0700) == 0 && mkfifo("pipe", 0600) == 0);
    ck_assert(symlink("loop", "loop") == 0 && symlink("elsewhere", PARTIAL) == 0);
    REFUSED(talweg_save(run.opt, ""), TALWEG_INVALID, "no file name");
    REFUSED(talweg_save(run.opt, "folder/"), TALWEG_INVALID, "no file name");
    REFUSED(talweg_save(run.opt, "folder"), TALWEG_IO_ERROR, "this is a folder");
    REFUSED(talweg_save(run.opt, "pipe"), TALWEG_IO_ERROR, "pipe or socket");
    REFUSED(talweg_save(run.opt, "absent/run"), TALWEG_IO_ERROR, "cannot open its folder");
    REFUSED(talweg_save(run.opt, "loop"), TALWEG_IO_ERROR, "cannot follow the link");
    REFUSED(talweg_save(run.opt, RUN), TALWEG_IO_ERROR, "cannot remove " PARTIAL);
    ck_assert_uint_eq(count_files(), 4);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_read_only_file_is_not_replaced)
{
    const single run = new_single("adam", NULL, 1);
    OK(save_number(run, RUN, 1));
    ck_assert(chmod(RUN, 0444) == 0 && chmod(".", 0777) == 0);
    const uid_t user = geteuid();
    ck_assert_int_eq(seteuid(user == 0 ? NOBODY : user), 0); /* root may write anything */
    REFUSED(save_number(run, RUN, 2), TALWEG_IO_ERROR, "cannot replace it: Permission denied");
    ck_assert_int_eq(seteuid(user), 0);
    ck_assert_int_eq(load_number(run, open_checkpoint(RUN)), 1);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(bad_entries_are_refused)
{
    const single run = new_single("adam", NULL, 1);
    const talweg_entry entries[] = {{"a"}, {"a"}, {NULL}, {"b", NULL, 1}, {"\xFF"}};
    REFUSED(talweg_save_with(run.opt, RUN, entries, 2), TALWEG_INVALID, "\"a\" is given twice");
    REFUSED(talweg_save_with(run.opt, RUN, entries + 2, 1), TALWEG_INVALID, "key is NULL");
    REFUSED(talweg_save_with(run.opt, RUN, entries + 3, 1), TALWEG_INVALID, "data is NULL");
    REFUSED(talweg_save_with(run.opt, RUN, entries + 4, 1), TALWEG_INVALID, "UTF-8");
    ck_assert_uint_eq(count_files(), 0);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(the_longest_names_come_back)
{
    char name[TALWEG_MAX_NAME + 1] = "talweg/";
    memset(name + strlen(name), 'x', TALWEG_MAX_NAME - strlen(name));
    talweg_optimizer *opt = new_optimizer("adam");
    OK(talweg_add_group(opt, name, ""));
    talweg_tensor *tensor = add_vector(opt, name, 1, name);
    OK(talweg_allocate(opt));
    fill_role(tensor, "param", 1);
    fill_role(tensor, "exp_avg_sq", 3);
    OK(talweg_save_with(opt, RUN, &(talweg_entry){name}, 1));
    fill_role(tensor, "exp_avg_sq", 0);
    OK(talweg_load(opt, RUN));
    ASSERT_ROLE_IS(tensor, "exp_avg_sq", 3, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

static void save_often(int number)
{
    const single run = new_single("adam", NULL, LENGTH);
    for (int i = 0; i < 10; i++) {
        OK(save_number(run, RUN, number));
        load_number(run, open_checkpoint(RUN));
    }
}

START_TEST(savers_to_one_path_take_turns)
{
    const pid_t savers[] = {start_process(save_often, 1), start_process(save_often, 2),
                            start_process(save_often, 3)};
    for (size_t i = 0; i < COUNT(savers); i++)
        await_success(savers[i]);
    ck_assert_uint_eq(count_files(), 1);
}
END_TEST

/* Reports each number once it is saved, beginning with the one that it finds. The loop asserts
 * nothing, since a kill could cut one of Check's own messages short. A failure ends the reports. */
static void save_for_ever(int reports)
{
    const single run = new_single("adam", NULL, LENGTH);
    int number = access(RUN, F_OK) == 0 ? load_number(run, open_checkpoint(RUN)) : 0;
    static float weights[LENGTH];
    const talweg_entry entry = {"number", &number, sizeof number};
    while (write(reports, &number, sizeof number) == sizeof number) {
        number++;
        for (size_t i = 0; i < LENGTH; i++)
            weights[i] = (float)number;
        if (talweg_write(run.w, "param", weights, LENGTH) != TALWEG_OK ||
            talweg_save_with(run.opt, RUN, &entry, 1) != TALWEG_OK)
            _exit(1);
    }
}

/* Returns the last number that the saver reported. */
static int kill_a_saver(int last_saved, long delay)
{
    int reports[2], number;
    ck_assert_int_eq(pipe(reports), 0);
    const pid_t saver = start_process(save_for_ever, reports[1]);
    close(reports[1]);
    ck_assert_int_eq(read(reports[0], &number, sizeof number), sizeof number);
    ck_assert(number == last_saved || number == last_saved + 1);
    ck_assert_int_eq(read(reports[0], &number, sizeof number), sizeof number);
    nanosleep(&(struct timespec){.tv_nsec = delay}, NULL);
    int status;
    ck_assert(kill(saver, SIGKILL) == 0 && waitpid(saver, &status, 0) == saver);
    ck_assert(WIFSIGNALED(status));
    while (read(reports[0], &number, sizeof number) > 0)
        continue;
    close(reports[0]);
    return number;
}

/* Only kills that left a partial file count. */
START_TEST(kills_during_saves_lose_nothing)
{
    int saved = 0;
    for (int kills = 0, round = 0; kills < _i; round++) {
        saved = kill_a_saver(saved, round * 137 % 5000 * 1000L);
        kills += access(PARTIAL, F_OK) == 0;
    }
    const single run = new_single("adam", NULL, LENGTH);
    ck_assert_int_eq(load_number(run, open_checkpoint(RUN)), saved);
    OK(save_number(run, RUN, 0));
    ck_assert_uint_eq(count_files(), 1);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

static long peak_kilobytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* A save wants weights, and a view could have been used to write some. */
static void count_as_written(talweg_optimizer *opt)
{
    OK(talweg_get_view(&(talweg_view){0}, talweg_tensor_at(opt, 0), "param"));
}

/* 1.6 GB in one tensor, and then very many tensors. Allocating has touched every page. */
START_TEST(saving_takes_under_64_megabytes)
{
    talweg_optimizer *opt = new_optimizer("adam");
    for (int i = 0; i < (_i ? 100000 : 1); i++) {
        char name[32];
        snprintf(name, sizeof name, "layers.%d.weight", i);
        add_vector(opt, name, _i ? 1000 : 1 << 27, NULL);
    }
    OK(talweg_allocate(opt));
    count_as_written(opt);
    const long before = peak_kilobytes();
    OK(talweg_save(opt, RUN));
    printf("saving raised the peak by %ld kB\n", peak_kilobytes() - before);
    ck_assert_int_lt(peak_kilobytes() - before, 64000000 / 1024);
    OK(talweg_load(opt, RUN));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_header_that_could_not_be_loaded_is_not_saved)
{
    talweg_optimizer *opt = new_optimizer("adam");
    for (int i = 0; i < 25000; i++) {
        char name[TALWEG_MAX_NAME];
        snprintf(name, sizeof name, "%01000d", i);
        add_vector(opt, name, 1, NULL);
    }
    OK(talweg_allocate(opt));
    count_as_written(opt);
    REFUSED(talweg_save(opt, RUN), TALWEG_INVALID, "25000 tensors are too many");
    ck_assert_uint_eq(count_files(), 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "saving", "");
    tcase_add_test(tests, a_full_disk_leaves_the_previous_file_and_no_other);
    tcase_add_test(tests, an_open_file_outlasts_the_next_save);
    tcase_add_test(tests, links_are_followed_and_permissions_kept);
    tcase_add_test(tests, a_path_that_cannot_take_a_file_is_refused);
    tcase_add_test(tests, a_read_only_file_is_not_replaced);
    tcase_add_test(tests, bad_entries_are_refused);
    tcase_add_test(tests, the_longest_names_come_back);
    tcase_add_test(tests, savers_to_one_path_take_turns);
    tcase_add_loop_test(tests, kills_during_saves_lose_nothing, 3, 4);

    tcase_add_loop_test(add_folder_case(suite, "kills", "large"), kills_during_saves_lose_nothing,
                        200, 201);
    TCase *huge = add_folder_case(suite, "huge", "large");
    tcase_add_loop_test(huge, saving_takes_under_64_megabytes, 0, 2);
    tcase_add_test(huge, a_header_that_could_not_be_loaded_is_not_saved);
}
