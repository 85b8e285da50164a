#include "settings.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_EPOCHS = 1000000,
    MAX_BATCH = 1 << 20,
    MAX_WIDTH = 1 << 20
};

void print_help(void)
{
    puts("usage: talweg-train [OPTION]...\n"
         "Trains a multilayer perceptron on Fashion-MNIST, on an OpenCL device.\n"
         "\n"
         "  --optimizer SPEC       a rule and its options, such as \"adamw lr=3e-4\" (adam)\n"
         "  --bias-optimizer SPEC  other options, or another rule, for the biases (adamw\n"
         "                         under muon and normuon, which take only matrices)\n"
         "  --sam RADIUS           sharpness-aware minimisation, with two gradients a step\n"
         "  --step-in-backward     update each tensor as soon as its gradient is ready, so\n"
         "                         that all gradients share one buffer\n"
         "  --epochs N             passes over the training set (5)\n"
         "  --batch N              samples in a step (128)\n"
         "  --hidden N[,N]...      widths of the hidden layers (256)\n"
         "  --seed N               for the first weights and the shuffles (1)\n"
         "  --data FOLDER          MNIST-format files, gzipped or not ($FASHION_MNIST, else\n"
         "                         those of the package dataset-fashion-mnist)\n"
         "  --device D             gpu, cpu, an index or part of a name ($TALWEG_DEVICE, else\n"
         "                         the best GPU, else a CPU)\n"
         "  --checkpoint FILE      save the run after each epoch, and on Ctrl-C\n"
         "  --resume               go on from that file; keep the other options as they were\n"
         "  --log FILE.csv         write a row for each epoch\n"
         "  --json                 end with one line of JSON\n"
         "  --list-devices         list the OpenCL devices\n"
         "  --help                 show this text\n"
         "\n"
         "Rules:");
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++)
        printf("  %-22s %s\n", rule->name, rule->help);
}

/* Reads a whole number from the start of *text, and moves past it. */
static bool scan_whole(uint64_t *out, const char **text, uint64_t least, uint64_t most)
{
    *text += strspn(*text, " ");
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *out = strtoull(*text, &end, 10);
    *text = end + strspn(end, " ");
    return errno == 0 && *out >= least && *out <= most;
}

static bool parse_whole(uint64_t *out, const char *flag, const char *text, uint64_t least,
                        uint64_t most)
{
    const char *rest = text;
    return (scan_whole(out, &rest, least, most) && !*rest) ||
           FAIL("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", flag, least,
                most, text);
}

static bool parse_hidden(settings *out, const char *text)
{
    const char *rest = text;
    uint64_t width;
    out->hidden_count = 0;
    while (out->hidden_count < COUNT(out->hidden) && scan_whole(&width, &rest, 1, MAX_WIDTH)) {
        out->hidden[out->hidden_count++] = width;
        if (!*rest)
            return true;
        if (*rest++ != ',')
            break;
    }
    return FAIL("--hidden takes up to %zu widths from 1 to %d, such as 256,128, not \"%s\"",
                COUNT(out->hidden), MAX_WIDTH, text);
}

static bool parse_radius(double *out, const char *text)
{
    char *end;
    *out = strtod(text, &end);
    return (end != text && !*end && isfinite(*out) && *out >= 0) ||
           FAIL("--sam takes a radius of 0 or more, such as 0.05, not \"%s\"", text);
}

static bool apply(settings *out, int flag, const char *value)
{
    switch (flag) {
    case 'o':
        out->optimizer = value;
        return true;
    case 'B':
        out->bias_optimizer = value;
        return true;
    case 'r':
        return parse_radius(&out->sam_radius, value);
    case 'e':
        return parse_whole(&out->epochs, "--epochs", value, 1, MAX_EPOCHS);
    case 'b':
        return parse_whole(&out->batch, "--batch", value, 1, MAX_BATCH);
    case 'w':
        return parse_hidden(out, value);
    case 's':
        return parse_whole(&out->seed, "--seed", value, 0, UINT64_MAX);
    case 'f':
        out->data = value;
        return true;
    case 'd':
        out->device = value;
        return true;
    case 'l':
        out->log = value;
        return true;
    case 'c':
        out->checkpoint = value;
        return true;
    case 'S':
        return out->step_in_backward = true;
    case 'R':
        return out->resume = true;
    case 'j':
        return out->json = true;
    case 'L':
        return out->list_devices = true;
    case 'h':
        return out->help = true;
    default: /* getopt has named the cause */
        return FAIL("--help lists the options");
    }
}

bool settings_parse(settings *out, int argc, char **argv)
{
    static const struct option flags[] = {
        {"optimizer", required_argument, NULL, 'o'},
        {"bias-optimizer", required_argument, NULL, 'B'},
        {"sam", required_argument, NULL, 'r'},
        {"step-in-backward", no_argument, NULL, 'S'},
        {"epochs", required_argument, NULL, 'e'},
        {"batch", required_argument, NULL, 'b'},
        {"hidden", required_argument, NULL, 'w'},
        {"seed", required_argument, NULL, 's'},
        {"data", required_argument, NULL, 'f'},
        {"device", required_argument, NULL, 'd'},
        {"log", required_argument, NULL, 'l'},
        {"checkpoint", required_argument, NULL, 'c'},
        {"resume", no_argument, NULL, 'R'},
        {"json", no_argument, NULL, 'j'},
        {"list-devices", no_argument, NULL, 'L'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *out = (settings){.optimizer = "adam",
                      .epochs = 5,
                      .batch = 128,
                      .seed = 1,
                      .hidden_count = 1,
                      .hidden = {256}};
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;)
        TRY(apply(out, flag, optarg));
    if (out->resume && !out->checkpoint)
        return FAIL("--resume needs --checkpoint FILE");
    if (out->step_in_backward && out->sam_radius > 0)
        return FAIL("--sam needs all gradients at once, so it cannot go with --step-in-backward");
    return optind == argc ||
           FAIL("unexpected \"%s\"; a spec goes in quotes, as in --optimizer \"adam lr=1e-3\"",
                argv[optind]);
}
