/* Matching names, and loading weights alone from any safetensors file. */
#include "checkpoint/weights.h"

#include <stdlib.h>

#include "checkpoint/checks.h"
#include "checkpoint/copy.h"
#include "optimizer/optimizer.h"

enum {
    NAMES_SHOWN = 5
};

talweg_status tw_compare_names(talweg_checkpoint *file, const talweg_optimizer *opt)
{
    tw_forget_comparison(file);
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (!tw_find_weights(file, opt->tensors[i]->name))
            TW_TRY(tw_add_copy(&file->missing, opt->tensors[i]->name));
    for (size_t i = 0; i < file->tensors.count; i++) {
        talweg_tensor *tensor;
        if (talweg_find_tensor(&tensor, opt, file->tensors.at[i]) != TALWEG_OK)
            TW_TRY(tw_add_name(&file->unused, file->tensors.at[i]));
    }
    return TALWEG_OK;
}

static void append_names(const char *heading, const tw_names *names)
{
    for (size_t i = 0; i < tw_min(names->count, NAMES_SHOWN); i++)
        tw_append_error("%s\"%.200s\"", i ? ", " : heading, names->at[i]);
    if (names->count > NAMES_SHOWN)
        tw_append_error(" and %zu more", names->count - NAMES_SHOWN);
}

talweg_status tw_refuse_names(const talweg_checkpoint *file, const char *remedy)
{
    tw_set_error("the tensors' names differ");
    append_names("; missing from the file: ", &file->missing);
    append_names("; only in the file: ", &file->unused);
    tw_append_error("; %s", remedy);
    return TALWEG_BAD_FILE;
}

talweg_status tw_check_shapes(const talweg_checkpoint *file, const talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        const tw_array *weights = tw_find_weights(file, tensor->name);
        if (weights &&
            (weights->rank != tensor->rank ||
             memcmp(weights->shape, tensor->shape, tensor->rank * sizeof *tensor->shape) != 0))
            return TW_FAIL(TALWEG_BAD_FILE,
                           "tensor \"%s\" is %s in the file and %s here; give it the file's shape, "
                           "which talweg_checkpoint_shape reads",
                           tensor->name, tw_format_shape(weights->rank, weights->shape).text,
                           tw_format_shape(tensor->rank, tensor->shape).text);
    }
    return TALWEG_OK;
}

static talweg_status copy_weights(tw_copier *copier, talweg_tensor *tensor)
{
    tw_saved_role source;
    TW_TRY(tw_find_saved_weights(&source, copier->file, tensor));
    TW_TRY(tw_copy_role(copier, tensor, ROLE_PARAM, &source));
    if (copier->rehearsal)
        return TALWEG_OK;
    TW_TRY(tw_finish_copies(copier));
    tensor->weights_source = WEIGHTS_LOADED;
    return tw_restart_copies(tensor, tensor->layout.copies);
}

static talweg_status copy_all(tw_copier *copier, const talweg_optimizer *opt, bool rehearsal)
{
    copier->rehearsal = rehearsal;
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (tw_find_weights(copier->file, opt->tensors[i]->name))
            TW_TRY(tw_about_tensor(opt->tensors[i], copy_weights(copier, opt->tensors[i])));
    return TALWEG_OK;
}

static talweg_status load_weights(tw_copier *copier, talweg_optimizer *opt, talweg_checkpoint *file,
                                  bool partial)
{
    TW_TRY(tw_compare_names(file, opt));
    if (file->missing.count > 0 && file->missing.count == opt->tensor_count)
        return tw_refuse_names(file, "none matches, so name the tensors as the file does");
    if (file->missing.count > 0 && !partial)
        return tw_refuse_names(file,
                               "ask for a partial load to leave the missing ones as they are");
    TW_TRY(tw_check_shapes(file, opt));
    TW_TRY(tw_verify_data(file));
    copier->file = file;
    copier->finite_only = true;
    copier->pending_count = 0;
    TW_TRY(copy_all(copier, opt, true));
    TW_TRY(tw_check_same_file(opt, file));
    TW_TRY(TW_HOOK(opt, commit, opt));
    return tw_partly_loaded(copy_all(copier, opt, false));
}

static talweg_status load_from(talweg_optimizer *opt, talweg_checkpoint *file, bool partial)
{
    if (!file)
        return TW_FAIL(TALWEG_INVALID, "talweg_load_weights: file is NULL");
    TW_TRY(tw_check_in_place(opt, "load weights"));
    TW_TRY(tw_check_reachable(opt, "load weights"));
    tw_copier *copier = malloc(sizeof *copier);
    const talweg_status status =
        copier ? load_weights(copier, opt, file, partial) : TW_OUT_OF_MEMORY();
    free(copier);
    return tw_about_shared_file(opt, file->path, status);
}

talweg_status talweg_load_weights(talweg_optimizer *opt, talweg_checkpoint *file, bool partial)
{
    TW_REQUIRE(opt);
    TW_TRY(tw_begin(opt, CALL_LOAD_WEIGHTS, 0, TALWEG_OK));
    return tw_end(opt, load_from(opt, file, partial));
}
