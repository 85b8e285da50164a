/* talweg-check some|all [SELECTOR] is `talweg-bench --check` on its own, for `python -m talweg`. */
#include "workloads.h"

int main(int argc, char **argv)
{
    bench_session session = {.table = stdout};
    const bool ok =
        check_device(&session, argc > 2 ? argv[2] : NULL, argc > 1 && is_named(argv[1], "all"));
    talweg_device_close(session.device);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
