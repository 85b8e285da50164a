/* Advice on cards that no platform shows. The library's looks into /dev and /sys are led into a
 * folder of the test's. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "support/harness.h"

static char root[32];

static const char *in_root(const char *path)
{
    static char joined[256];
    snprintf(joined, sizeof joined, "%s%s", root, path);
    return joined;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
__typeof__(tw_exists) __real_tw_exists, __wrap_tw_exists;
__typeof__(tw_file_open) __real_tw_file_open, __wrap_tw_file_open;

bool __wrap_tw_exists(const char *path)
{
    return __real_tw_exists(in_root(path));
}

talweg_status __wrap_tw_file_open(tw_file *file, const char *path)
{
    return __real_tw_file_open(file, in_root(path));
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void in_folder(const char *script)
{
    char command[512];
    snprintf(command, sizeof command, "cd %s && %s", root, script);
    ck_assert_int_eq(system(command), 0); /* NOLINT(cert-env33-c) */
}

static void set_up(void)
{
    setenv("OCL_ICD_VENDORS", POCL_ALONE, 1);
    unsetenv("TALWEG_DEVICE");
    ck_assert_ptr_nonnull(mkdtemp(strcpy(root, "/tmp/talweg-cards-XXXXXX")));
    in_folder("mkdir -p dev/dri sys/class/drm/renderD128/device sys/class/drm/renderD129/device");
}

static void tear_down(void)
{
    in_folder("rm -r dev sys");
    ck_assert_int_eq(remove(root), 0);
}

static const char *advice(void)
{
    static char text[1024];
    OK(talweg_device_advice(text, sizeof text));
    return text;
}

#define RENDER_NODE(number, vendor)                                                                \
    "touch dev/dri/renderD" #number " && echo " #vendor " >sys/class/drm/renderD" #number          \
    "/device/vendor"

static const struct {
    const char *script, *remedy;
} cards[] = {
    {"touch dev/nvidiactl", "echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd"},
    {RENDER_NODE(128, 0x1002), "RUSTICL_ENABLE=radeonsi"},
    {RENDER_NODE(129, 0x8086), "RUSTICL_ENABLE=iris"},
};

START_TEST(a_card_without_a_platform_is_named_with_its_remedy)
{
    in_folder(cards[_i].script);
    for (size_t i = 0; i < COUNT(cards); i++)
        ck_assert_int_eq(strstr(advice(), cards[i].remedy) != NULL, i == (size_t)_i);
    talweg_device *device;
    REFUSED(talweg_device_open(&device, "gpu"), TALWEG_NO_DEVICE, cards[_i].remedy);
}
END_TEST

START_TEST(with_no_platform_at_all_the_error_has_every_remedy)
{
    setenv("OCL_ICD_VENDORS", "/nonexistent", 1);
    for (size_t i = 0; i < COUNT(cards); i++)
        in_folder(cards[i].script);
    size_t count;
    for (size_t i = 0; i < COUNT(cards); i++)
        REFUSED(talweg_device_count(&count), TALWEG_NO_DEVICE, cards[i].remedy);
}
END_TEST

START_TEST(a_card_that_a_platform_shows_needs_no_advice)
{
    setenv("OCL_ICD_VENDORS", POCL_AND_MOCK, 1);
    in_folder("touch dev/nvidiactl");
    ck_assert_str_eq(advice(), "");
    in_folder(RENDER_NODE(128, 0x8086));
    ck_assert_ptr_nonnull(strstr(advice(), "An Intel GPU is present"));
    ck_assert_ptr_null(strstr(advice(), "NVIDIA"));
}
END_TEST

START_TEST(neither_does_one_that_is_out_of_reach_or_virtual)
{
    in_folder("echo 0x10de >sys/class/drm/renderD128/device/vendor");
    in_folder(RENDER_NODE(129, 0x1af4));
    in_folder("touch dev/dri/renderD130");
    ck_assert_str_eq(advice(), "");
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "cards", "pocl");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_card_without_a_platform_is_named_with_its_remedy, 0, COUNT(cards));
    tcase_add_test(tests, with_no_platform_at_all_the_error_has_every_remedy);
    tcase_add_test(tests, a_card_that_a_platform_shows_needs_no_advice);
    tcase_add_test(tests, neither_does_one_that_is_out_of_reach_or_virtual);
}
