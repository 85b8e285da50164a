/** @file
 * Checkpoints and files of weights, all in the safetensors format. talweg.h includes this header.
 *
 * Saving and loading wait for the device and the disk, and belong between steps. Any call here that
 * uses a file gives TALWEG_IO_ERROR if the system cannot read or write it. */
#ifndef TALWEG_CHECKPOINT_H
#define TALWEG_CHECKPOINT_H

#include <talweg/talweg.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @name Saving and resuming */

/** Bytes of your own to save with a run, such as its position in the data. */
typedef struct {
    const char *key;  /**< A unique name. */
    const void *data; /**< The bytes. */
    size_t size;      /**< Their number. */
} talweg_entry;

/** Saves the run: the weights, all state, the counts and the options, but not the gradients. The
 * file at `path` is replaced atomically, so a kill or a failure leaves the previous one whole.
 * @retval TALWEG_INVALID No tensor has been given weights yet, a tensor's parameters are not on the
 *     device or on loan, or the file would pass a limit of the format. */
TALWEG_API talweg_status talweg_save(talweg_optimizer *opt, const char *path);

/** Like talweg_save(), and also saves `count` entries of your own.
 * @retval TALWEG_INVALID A key is given twice, or as for talweg_save(). */
TALWEG_API talweg_status talweg_save_with(talweg_optimizer *opt, const char *path,
                                          const talweg_entry *entries, size_t count);

/** Writes the weights that one would evaluate to a plain safetensors file, each under its name and
 * in its param_dtype. That is the average under ema, mean or a schedule-free rule, else the iterate
 * under look-ahead, else the parameters. While the average is swapped in, it is the parameters as
 * they are. The file is replaced atomically, and the optimizer does not change.
 * @retval TALWEG_NONFINITE A weight is NaN or infinite. An earlier file at `path` stays. */
TALWEG_API talweg_status talweg_export(talweg_optimizer *opt, const char *path);

/** Resumes a saved run, in an allocated optimizer that has the same tensors and rules.
 *
 * Your options win, with defaults for those that you leave out. But where you set an option up as
 * the saved run did, and that run changed it later, you get the changed value. A spec that is only
 * a rule's name takes all of the file's options but the storage formats.
 * @retval TALWEG_BAD_FILE The file is damaged or of a newer format, has other tensors, shapes or
 *     rules, or holds a value that the storage format here cannot. */
TALWEG_API talweg_status talweg_load(talweg_optimizer *opt, const char *path);

/** @name Loading from an open file
 * Text that an open file returns is valid until it is closed. The lists that a load fills are valid
 * until the next load from it. */

/** An open checkpoint or file of weights. */
typedef struct talweg_checkpoint talweg_checkpoint;

/** Opens a file and reads its header. It needs no device, and later saves to `path` do not affect
 * what it reads.
 * @param path A checkpoint, any safetensors file, a model.safetensors.index.json, or a folder that
 *     holds either that index or a model.safetensors.
 * @retval TALWEG_BAD_FILE The header is damaged, of a newer format or past a limit, or an index
 *     names a file outside its folder. */
TALWEG_API talweg_status talweg_checkpoint_open(talweg_checkpoint **out, const char *path);

/** Closes a file, which may be NULL. */
TALWEG_API void talweg_checkpoint_close(talweg_checkpoint *file);

/** Like talweg_load(), from an open file. */
TALWEG_API talweg_status talweg_load_from(talweg_optimizer *opt, talweg_checkpoint *file);

/** Returns line `index` of what talweg_load_from() changed, or NULL past the last. There is a line
 * for each option that changed, and for each tensor that was frozen or unfrozen. */
TALWEG_API const char *talweg_checkpoint_change_at(const talweg_checkpoint *file, size_t index);

/** Loads only the parameters, by name, from F64, F32, F16 or BF16 arrays. Nothing is transposed.
 * @param partial Whether tensors that the file lacks may keep their values.
 * @retval TALWEG_BAD_FILE A shape differs, a weight is NaN or infinite, no name matches, or a
 *     tensor is missing and `partial` is false. */
TALWEG_API talweg_status talweg_load_weights(talweg_optimizer *opt, talweg_checkpoint *file,
                                             bool partial);

/** After talweg_load_weights(), returns name number `index` of the tensors that the file lacks, or
 * NULL past the last. */
TALWEG_API const char *talweg_checkpoint_missing_at(const talweg_checkpoint *file, size_t index);

/** After talweg_load_weights(), returns name number `index` of the tensors that only the file has,
 * or NULL past the last. */
TALWEG_API const char *talweg_checkpoint_unused_at(const talweg_checkpoint *file, size_t index);

/** @name Inspecting a file */

/** Returns the version of the file's checkpoint format, or 0 if it holds only weights. */
TALWEG_API unsigned talweg_checkpoint_format(const talweg_checkpoint *file);

/** Returns the name of the file's tensor number `index`, or NULL past the last. */
TALWEG_API const char *talweg_checkpoint_tensor_at(const talweg_checkpoint *file, size_t index);

/** Returns the name of the file's group number `index`, or NULL past the last. */
TALWEG_API const char *talweg_checkpoint_group_at(const talweg_checkpoint *file, size_t index);

/** Returns the key of the file's entry number `index`, or NULL past the last. */
TALWEG_API const char *talweg_checkpoint_entry_at(const talweg_checkpoint *file, size_t index);

/** Gives the rank and the shape of a saved tensor. `shape` needs room for TALWEG_MAX_RANK sizes.
 * @retval TALWEG_INVALID The file has no such tensor. */
TALWEG_API talweg_status talweg_checkpoint_shape(size_t *rank, size_t *shape,
                                                 const talweg_checkpoint *file, const char *tensor);

/** Returns the name of a saved tensor's group, or NULL if the file has no record of the tensor. */
TALWEG_API const char *talweg_checkpoint_tensor_group(const talweg_checkpoint *file,
                                                      const char *tensor);

/** Returns the spec of a saved group, or NULL if there is none. A NULL `group` is "default". */
TALWEG_API const char *talweg_checkpoint_spec(const talweg_checkpoint *file, const char *group);

/** Gives the number of bytes in the entry `key`.
 * @retval TALWEG_BAD_FILE The file has no such entry. */
TALWEG_API talweg_status talweg_checkpoint_entry_size(size_t *out, const talweg_checkpoint *file,
                                                      const char *key);

/** Copies the entry `key` into the `size` bytes at `data`.
 * @retval TALWEG_BAD_FILE The entry is missing or damaged, or has another size. */
TALWEG_API talweg_status talweg_checkpoint_read_entry(const talweg_checkpoint *file,
                                                      const char *key, void *data, size_t size);

/** @name State for a checkpoint of your own
 * talweg_read() widens state to fp32. These calls keep bf16, q8 and q4 state at its own size. */

/** One role in host memory, in a storage format. The bytes mean the same in every release. */
typedef struct {
    /** "f32", "bf16", "f16", "q8", "q4", "q8_nonnegative" or "q4_nonnegative". */
    const char *format;
    size_t count;      /**< The number of values. */
    void *codes;       /**< The values or their codes, aligned as by malloc. */
    void *side;        /**< For q8 and q4 only: the blocks' bases, aligned likewise. */
    size_t code_bytes; /**< The size of `codes`. */
    size_t side_bytes; /**< The size of `side`. */
} talweg_stored;

/** Describes a role. It fills in all but `codes` and `side`, which you allocate. A rule's state has
 * the format that it has on the device, and any other role has "f32". */
TALWEG_API talweg_status talweg_describe_stored(talweg_stored *out, const talweg_tensor *tensor,
                                                const char *role);

/** Like talweg_read(), into the memory of `stored`.
 * @retval TALWEG_INVALID The format or a size is not what talweg_describe_stored() gives. */
TALWEG_API talweg_status talweg_read_stored(talweg_tensor *tensor, const char *role,
                                            const talweg_stored *stored);

/** Like talweg_write(), from any format. Values in the role's own format are copied bit for bit,
 * and others are rounded. The ranks of a sharded optimizer must all pass the same bytes.
 * @retval TALWEG_INVALID The format is unknown, a size is wrong, or as for talweg_write(). */
TALWEG_API talweg_status talweg_write_stored(talweg_tensor *tensor, const char *role,
                                             const talweg_stored *stored);

/** Converts `stored` to `stored->count` floats in `values`. It needs no device.
 * @retval TALWEG_INVALID The format is unknown, or a size is wrong. */
TALWEG_API talweg_status talweg_decode(float *values, const talweg_stored *stored);

#ifdef __cplusplus
}
#endif

#endif
