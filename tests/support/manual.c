#include "support/manual.h"

#include <stdio.h>
#include <stdlib.h>

char *read_manual(const char *name)
{
    char path[1024], *text = NULL;
    snprintf(path, sizeof path, TESTS_DIR "/../docs/%s", name);
    FILE *page = fopen(path, "r");
    ck_assert_msg(page && getdelim(&text, &(size_t){0}, '\0', page) > 0, "cannot read %s", path);
    fclose(page);
    return text;
}

static void print_word(FILE *out, const char *words, int index)
{
    for (; index > 0; index--)
        words = strchr(words, ' ') + 1;
    fprintf(out, "%.*s", (int)strcspn(words, " "), words);
}

static void print_row(FILE *out, talweg_option option)
{
    const char *words = option.kind == TALWEG_BOOLEAN ? "false true" : option.words;
    fprintf(out, "| `%s` | ", option.name);
    if (words && !option.range)
        print_word(out, words, (int)option.initial);
    else if (words && option.initial < 0)
        print_word(out, words, -1 - (int)option.initial);
    else
        fprintf(out, "%g", option.initial);
    fprintf(out, " | %s%s%s", option.kind == TALWEG_INTEGER ? "whole, " : "",
            option.range ? option.range
            : words      ? ""
                         : "any",
            option.range && words ? ", " : "");
    for (; words && *words; words++)
        fputs(*words == ' ' ? ", " : (char[]){*words, 0}, out);
    fprintf(out, " | %s |\n", option.help);
}

void assert_lists_options(const char *text, const talweg_option *options, const char *where)
{
    char *library, *manual;
    size_t size;
    FILE *out = open_memstream(&library, &size);
    for (; options->name; options++)
        print_row(out, *options);
    fclose(out);
    out = open_memstream(&manual, &size);
    while ((text = strstr(text, "\n| `")) && text++)
        fprintf(out, "%.*s\n", (int)strcspn(text, "\n"), text);
    fclose(out);

    ck_assert_str_ne(library, "");
    if (strcmp(library, manual) != 0) {
        fputs(library, stderr);
        ck_abort_msg("%s should have the rows above, in that order", where);
    }
    free(library);
    free(manual);
}
