/* In place of support/harness.c: MPI does not survive a fork, and one failure must end the job. */
#include "shard/ranks.h"

#include <stdio.h>
#include <stdlib.h>

int my_rank, rank_count;

static SRunner *runner;
static talweg_device *device;

talweg_device *test_device(void)
{
    if (!device)
        OK(talweg_mpi_device_open(&device, NULL, MPI_COMM_WORLD));
    return device;
}

const char *path_to(const char *name)
{
    static char paths[4][4096];
    static unsigned next;
    char *path = paths[next++ % COUNT(paths)];
    const char *folder = getenv("TEST_FOLDER");
    snprintf(path, sizeof *paths, "%s/%s", folder ? folder : ".", name);
    return path;
}

void assert_same_on_all_ranks(const void *data, size_t bytes)
{
    void *first = malloc(bytes + 1);
    memcpy(first, data, bytes);
    MPI_Bcast(first, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    ck_assert_msg(memcmp(first, data, bytes) == 0, "rank %d differs from rank 0", my_rank);
    free(first);
}

/* The other ranks would wait for a test that this one has left. */
static void stop_if_failed(void)
{
    if (srunner_ntests_failed(runner) == 0)
        return;
    printf("rank %d of %d: ", my_rank, rank_count);
    srunner_print(runner, CK_NORMAL);
    fflush(stdout);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

TCase *add_case(Suite *suite, const char *name, const char *tags)
{
    TCase *tests = tcase_create(name);
    tcase_set_tags(tests, tags);
    tcase_add_checked_fixture(tests, stop_if_failed, NULL);
    suite_add_tcase(suite, tests);
    return tests;
}

int main(int argc, char **argv)
{
    if (!getenv("CK_INCLUDE_TAGS"))
        setenv("CK_EXCLUDE_TAGS", "large stage", 0);
    if (argc > 1 && strcmp(argv[1], "--list") == 0) {
        rank_count = 2; /* some tests are added only for several ranks */
        return list_tests();
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &my_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    if (rank_count > MAX_RANKS)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    setenv("POCL_SIGFPE_HANDLER", "0", 0);
    Suite *suite = suite_create(argv[0]);
    add_tests(suite);
    runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, my_rank == 0 ? CK_ENV : CK_SILENT);
    stop_if_failed();
    srunner_free(runner);
    talweg_device_close(device);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
