/* The folders and processes of runs.h. tests/windows has its own. */
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checkpoint/runs.h"

static char folder[32];

static void enter_folder(void)
{
    snprintf(folder, sizeof folder, "/tmp/talweg-test-XXXXXX");
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    ck_assert(chdir("/") == 0 && nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

TCase *add_folder_case(Suite *suite, const char *name, const char *tags)
{
    TCase *tests = add_case(suite, name, tags);
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    return tests;
}

size_t count_files(void)
{
    glob_t found = {0};
    glob("*", 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

pid_t start_process(void (*work)(int), int argument)
{
    const pid_t process = fork();
    ck_assert_int_ge(process, 0);
    if (process == 0) {
        work(argument);
        _exit(EXIT_SUCCESS);
    }
    return process;
}

void await_success(pid_t process)
{
    int status;
    ck_assert(waitpid(process, &status, 0) == process && status == 0);
}
