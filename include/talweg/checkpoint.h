/* Checkpoints and files of weights, all in the safetensors format. These calls wait for the device
 * and the disk. talweg.h includes this header. */
#ifndef TALWEG_CHECKPOINT_H
#define TALWEG_CHECKPOINT_H

#include <talweg/talweg.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct talweg_checkpoint talweg_checkpoint;

/* Something of the caller's own to save with a run, such as its data position. */
typedef struct {
    const char *key;
    const void *data;
    size_t size; /* in bytes */
} talweg_entry;

/* Both replace `path` in one move: a kill or a failure leaves the previous file whole. */
TALWEG_API talweg_status talweg_save(talweg_optimizer *opt, const char *path);
TALWEG_API talweg_status talweg_save_with(talweg_optimizer *opt, const char *path,
                                          const talweg_entry *entries, size_t count);

/* Writes the weights that one would evaluate to a plain safetensors file, each in its param_dtype:
 * the average under ema, mean or a schedule-free rule, else the iterate under look-ahead, else the
 * parameters. It replaces `path` as a save does, and changes nothing in the optimizer. */
TALWEG_API talweg_status talweg_export(talweg_optimizer *opt, const char *path);

/* Resumes a run in an allocated optimizer with the same tensors and rules. Your options hold, with
 * defaults for those you leave out. The file adds what its run changed while running, for options
 * that both set up alike. A spec that is only a rule's name takes all but the storage formats. */
TALWEG_API talweg_status talweg_load(talweg_optimizer *opt, const char *path);

/* Opens a checkpoint, any safetensors file, a model.safetensors.index.json, or a folder that holds
 * that or a model.safetensors, and reads the header. It needs no device. Later saves to `path` do
 * not disturb it. Text that it hands out is valid until it is closed, or for the lists that a load
 * fills, until the next load from it. */
TALWEG_API talweg_status talweg_checkpoint_open(talweg_checkpoint **out, const char *path);
TALWEG_API void talweg_checkpoint_close(talweg_checkpoint *file);
/* talweg_load, from an open file. */
TALWEG_API talweg_status talweg_load_from(talweg_optimizer *opt, talweg_checkpoint *file);
/* After talweg_load_from: a line of text for each option that it changed, and for each tensor that
 * it froze or thawed. NULL past the last. */
TALWEG_API const char *talweg_checkpoint_change_at(const talweg_checkpoint *file, size_t index);
/* Writes the parameters alone, by name. NaN and infinite weights are refused, and so are tensors
 * that the file lacks, unless `partial`. */
TALWEG_API talweg_status talweg_load_weights(talweg_optimizer *opt, talweg_checkpoint *file,
                                             bool partial);
/* After talweg_load_weights: the names that only the optimizer has, and that only the file has. */
TALWEG_API const char *talweg_checkpoint_missing_at(const talweg_checkpoint *file, size_t index);
TALWEG_API const char *talweg_checkpoint_unused_at(const talweg_checkpoint *file, size_t index);

/* The version of the checkpoint format, or 0 for a file that holds only weights. */
TALWEG_API unsigned talweg_checkpoint_format(const talweg_checkpoint *file);
/* Names, and NULL past the last. */
TALWEG_API const char *talweg_checkpoint_tensor_at(const talweg_checkpoint *file, size_t index);
TALWEG_API const char *talweg_checkpoint_group_at(const talweg_checkpoint *file, size_t index);
TALWEG_API const char *talweg_checkpoint_entry_at(const talweg_checkpoint *file, size_t index);
/* `shape` has room for TALWEG_MAX_RANK sizes. */
TALWEG_API talweg_status talweg_checkpoint_shape(size_t *rank, size_t *shape,
                                                 const talweg_checkpoint *file, const char *tensor);
/* Both are NULL if the file has no such record. A NULL `group` is "default". */
TALWEG_API const char *talweg_checkpoint_tensor_group(const talweg_checkpoint *file,
                                                      const char *tensor);
TALWEG_API const char *talweg_checkpoint_spec(const talweg_checkpoint *file, const char *group);
TALWEG_API talweg_status talweg_checkpoint_entry_size(size_t *out, const talweg_checkpoint *file,
                                                      const char *key);
/* `size` must be the entry's. */
TALWEG_API talweg_status talweg_checkpoint_read_entry(const talweg_checkpoint *file,
                                                      const char *key, void *data, size_t size);

/* One role in the host's memory, for keeping narrow state narrow in a checkpoint of your own. The
 * bytes mean the same in every release. */
typedef struct {
    const char *format; /* "f32", "bf16", "f16", "q8", "q4", "q8_nonnegative" or "q4_nonnegative" */
    size_t count;       /* of values */
    void *codes, *side; /* aligned as malloc's are; only q8 and q4 have side data */
    size_t code_bytes, side_bytes;
} talweg_stored;

/* Fills in all but the two pointers, for the caller to allocate. A rule's state is in the format
 * that it has on the device, and any other role in "f32". */
TALWEG_API talweg_status talweg_describe_stored(talweg_stored *out, const talweg_tensor *tensor,
                                                const char *role);
/* talweg_read, into memory as described. */
TALWEG_API talweg_status talweg_read_stored(talweg_tensor *tensor, const char *role,
                                            const talweg_stored *stored);
/* talweg_write, from any format: bit for bit if it is the role's, and otherwise to the nearest. The
 * ranks of a sharded optimizer all pass the same bytes. */
TALWEG_API talweg_status talweg_write_stored(talweg_tensor *tensor, const char *role,
                                             const talweg_stored *stored);
/* Widens to stored->count floats. It needs no device. */
TALWEG_API talweg_status talweg_decode(float *values, const talweg_stored *stored);

#ifdef __cplusplus
}
#endif

#endif
