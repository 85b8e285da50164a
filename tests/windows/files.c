/* Paths, saves and numbers, where Windows has ways of its own. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

#include "checkpoint/runs.h"

#define PARTIAL RUN ".talweg-partial"

enum {
    LENGTH = 100000,
    SAVES = 10
};

static talweg_status save_weight(single run, const char *path, float weight)
{
    fill_role(run.w, "param", weight);
    return talweg_save(run.opt, path);
}

static void assert_saved(single run, const char *path, float weight)
{
    fill_role(run.w, "param", -1);
    OK(talweg_load(run.opt, path));
    ASSERT_ROLE_IS(run.w, "param", weight, 0);
}

static bool exists(const wchar_t *path)
{
    return GetFileAttributesW(path) != INVALID_FILE_ATTRIBUTES;
}

START_TEST(paths_are_utf8_whatever_the_code_page)
{
    ck_assert_uint_ne(GetACP(), CP_UTF8);
    const single run = new_single("adam", NULL, 1);
    ck_assert(CreateDirectoryW(L"\u8A13\u7DF4", NULL));
    OK(save_weight(run, u8"\u8A13\u7DF4/\u00E9\U0001F30A", 1));
    ck_assert(exists(L"\u8A13\u7DF4\\\u00E9\U0001F30A"));
    assert_saved(run, u8"\u8A13\u7DF4\\\u00E9\U0001F30A", 1);
    REFUSED(talweg_save(run.opt, "caf\xE9"), TALWEG_INVALID, "not UTF-8");
    REFUSED(talweg_load(run.opt, "caf\xE9"), TALWEG_INVALID, "not UTF-8");
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(so_is_the_folder_for_programs)
{
    ck_assert(CreateDirectoryW(L"\u8A13", NULL));
    ck_assert(SetEnvironmentVariableW(L"TALWEG_DUMP_PROGRAMS", L"\u8A13"));
    const single run = new_single("adam", FLOATS(1), 1);
    ck_assert(SetEnvironmentVariableW(L"TALWEG_DUMP_PROGRAMS", NULL));
    ck_assert(SetCurrentDirectoryW(L"\u8A13") && count_files() > 0 && SetCurrentDirectoryW(L".."));
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_path_may_pass_260_characters)
{
    const single run = new_single("adam", NULL, 1);
    char name[241] = "";
    memset(name, 'x', sizeof name - 1);
    OK(save_weight(run, name, 1));
    assert_saved(run, name, 1);
    wchar_t folder[MAX_PATH], path[2 * MAX_PATH];
    ck_assert_uint_gt(GetCurrentDirectoryW(MAX_PATH, folder) + strlen(name), MAX_PATH);
    swprintf(path, COUNT(path), L"\\\\?\\%ls\\%s", folder, name);
    ck_assert(DeleteFileW(path));
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_path_that_cannot_take_a_file_is_refused)
{
    const single run = new_single("adam", FLOATS(1), 1);
    ck_assert(CreateDirectoryW(L"folder", NULL));
    REFUSED(talweg_save(run.opt, ""), TALWEG_INVALID, "no file name");
    REFUSED(talweg_save(run.opt, "folder\\"), TALWEG_INVALID, "no file name");
    REFUSED(talweg_save(run.opt, "folder"), TALWEG_IO_ERROR, "this is a folder");
    REFUSED(talweg_save(run.opt, "NUL"), TALWEG_IO_ERROR, "device");
    REFUSED(talweg_save(run.opt, "absent\\run"), TALWEG_IO_ERROR, "cannot open its folder");
    REFUSED(talweg_load(run.opt, RUN), TALWEG_IO_ERROR, "(Windows error 2)");
    REFUSED(talweg_load(run.opt, "NUL"), TALWEG_IO_ERROR, "device");
    ck_assert_uint_eq(count_files(), 1);

    OK(save_weight(run, RUN, 1));
    ck_assert(SetFileAttributesA(RUN, FILE_ATTRIBUTE_READONLY));
    REFUSED(save_weight(run, RUN, 2), TALWEG_IO_ERROR, "read-only");
    ck_assert(SetFileAttributesA(RUN, FILE_ATTRIBUTE_NORMAL));
    assert_saved(run, RUN, 1);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

static DWORD WINAPI close_soon(void *file)
{
    Sleep(200);
    return CloseHandle(file);
}

START_TEST(a_file_in_use_is_waited_for_and_never_lost)
{
    const single run = new_single("adam", NULL, 1);
    OK(save_weight(run, RUN, 1));
    HANDLE scanner = CreateFileA(RUN, GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, 0, NULL);
    REFUSED(save_weight(run, RUN, 2), TALWEG_IO_ERROR, "close whatever has it open");
    ck_assert_uint_eq(count_files(), 1);
    assert_saved(run, RUN, 1);

    CloseHandle(CreateThread(NULL, 0, close_soon, scanner, 0, NULL));
    OK(save_weight(run, RUN, 3));
    assert_saved(run, RUN, 3);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

static DWORD WINAPI save_often(void *opt)
{
    for (int i = 0; i < SAVES; i++)
        if (talweg_save(opt, RUN) != TALWEG_OK)
            return fprintf(stderr, "%s\n", talweg_last_error());
    return 0;
}

START_TEST(savers_to_one_path_take_turns)
{
    single runs[3];
    HANDLE savers[COUNT(runs)];
    for (size_t i = 0; i < COUNT(runs); i++) {
        runs[i] = new_single("adam", NULL, LENGTH);
        fill_role(runs[i].w, "param", (float)i);
    }
    for (size_t i = 0; i < COUNT(runs); i++)
        savers[i] = CreateThread(NULL, 0, save_often, runs[i].opt, 0, NULL);
    WaitForMultipleObjects(COUNT(savers), savers, TRUE, INFINITE);
    for (size_t i = 0; i < COUNT(runs); i++) {
        DWORD failed;
        ck_assert(GetExitCodeThread(savers[i], &failed) && !failed && CloseHandle(savers[i]));
        OK(talweg_load(runs[i].opt, RUN));
        talweg_optimizer_destroy(runs[i].opt);
    }
    ck_assert_uint_eq(count_files(), 1);
}
END_TEST

/* The next test starts this program again for this one. */
START_TEST(save_for_ever)
{
    const single run = new_single("adam", NULL, LENGTH);
    for (;;)
        OK(save_weight(run, RUN, 2));
}
END_TEST

static void kill_a_saver(void)
{
    wchar_t program[MAX_PATH];
    PROCESS_INFORMATION saver;
    ck_assert(GetModuleFileNameW(NULL, program, MAX_PATH));
    ck_assert(CreateProcessW(program, NULL, NULL, NULL, FALSE, 0, NULL, NULL,
                             &(STARTUPINFOW){sizeof(STARTUPINFOW)}, &saver));
    while (!exists(L"" PARTIAL))
        ck_assert_uint_eq(WaitForSingleObject(saver.hProcess, 1), WAIT_TIMEOUT);
    ck_assert(TerminateProcess(saver.hProcess, EXIT_FAILURE));
    WaitForSingleObject(saver.hProcess, INFINITE);
    CloseHandle(saver.hProcess);
    CloseHandle(saver.hThread);
}

START_TEST(a_kill_during_a_save_loses_nothing)
{
    const single run = new_single("adam", NULL, LENGTH);
    OK(save_weight(run, RUN, 2));
    ck_assert(SetEnvironmentVariableA("SAVE_FOR_EVER", "1"));
    while (!exists(L"" PARTIAL))
        kill_a_saver();
    ck_assert(SetEnvironmentVariableA("SAVE_FOR_EVER", NULL));
    assert_saved(run, RUN, 2);
    OK(save_weight(run, RUN, 3));
    assert_saved(run, RUN, 3);
    ck_assert_uint_eq(count_files(), 1);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

static talweg_status open_index_of(const char *part)
{
    char index[100];
    snprintf(index, sizeof index, "{\"weight_map\": {\"a\": \"%s\"}}", part);
    write_bytes("model\\model.safetensors.index.json", index, strlen(index));
    talweg_checkpoint *file = NULL;
    const talweg_status status =
        talweg_checkpoint_open(&file, "model\\model.safetensors.index.json");
    talweg_checkpoint_close(file);
    return status;
}

START_TEST(an_index_stays_in_its_folder)
{
    ck_assert(CreateDirectoryW(L"model", NULL));
    write_safetensors("model\\a", "{'a':{'dtype':'F32','shape':[1],'data_offsets':[0,4]}}",
                      FLOATS(1), 4);
    OK(open_index_of("a"));
    static const char *const ways_out[] = {"..\\\\model\\\\a", "\\\\a", "C:a", "C:\\\\a"};
    for (size_t i = 0; i < COUNT(ways_out); i++)
        REFUSED(open_index_of(ways_out[i]), TALWEG_BAD_FILE, "inside its own folder");
}
END_TEST

START_TEST(numbers_have_a_point_in_any_locale)
{
    ck_assert(setlocale(LC_ALL, "German") && *localeconv()->decimal_point == ',');
    talweg_optimizer *opt = new_optimizer("sgd lr=0.25,momentum=0.5");
    const char *spec;
    OK(talweg_get_spec(&spec, opt, NULL));
    setlocale(LC_ALL, "C");
    ck_assert_double_eq(option_of(opt, NULL, "lr"), 0.25);
    ck_assert_msg(strstr(spec, "lr=0.25") && strstr(spec, "momentum=0.5"), "%s", spec);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    if (getenv("SAVE_FOR_EVER")) {
        tcase_add_test(add_case(suite, "saver", ""), save_for_ever);
        return;
    }
    TCase *tests = add_folder_case(suite, "windows", "");
    tcase_add_test(tests, paths_are_utf8_whatever_the_code_page);
    tcase_add_test(tests, so_is_the_folder_for_programs);
    tcase_add_test(tests, a_path_may_pass_260_characters);
    tcase_add_test(tests, a_path_that_cannot_take_a_file_is_refused);
    tcase_add_test(tests, a_file_in_use_is_waited_for_and_never_lost);
    tcase_add_test(tests, savers_to_one_path_take_turns);
    tcase_add_test(tests, a_kill_during_a_save_loses_nothing);
    tcase_add_test(tests, an_index_stays_in_its_folder);
    tcase_add_test(tests, numbers_have_a_point_in_any_locale);
}
