/* The command line. */
#ifndef TRAIN_SETTINGS_H
#define TRAIN_SETTINGS_H

#include "model.h"

typedef struct {
    const char *optimizer, *bias_optimizer;
    const char *data, *device, *log, *checkpoint;
    uint64_t epochs, batch, seed;
    size_t hidden_count, hidden[MAX_LAYERS - 1];
    double sam_radius;
    bool step_in_backward, resume, json, list_devices, help;
} settings;

bool settings_parse(settings *out, int argc, char **argv);
void print_help(void);

#endif
