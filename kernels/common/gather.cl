/* Builds one role of a tensor out of rows of two others, for pruning, cloning and appending. */

/* A role of one tensor: `codes` and `bases` are offsets into its buffer, in their own units. */
#define ROLE_ARGUMENTS(name) global uchar *name, ulong name##_codes, ulong name##_bases

/* Where element i comes from: its index in the old tensor, or the complement of one in the new. */
INLINE long source_of(global const int *rows, uint row_length, uint i)
{
    const int row = rows[i / row_length];
    const long element = (long)(row < 0 ? ~row : row) * row_length + i % row_length;
    return row < 0 ? ~element : element;
}

INLINE float decode_one(ROLE_ARGUMENTS(from), ulong i, uint format)
{
    const ushort base = ((global ushort *)from)[from_bases + i / Q8_BLOCK];
    return from_q8((uchar16)from[from_codes + i], base, format).s0;
}

/* Each work-item fills one block. Blocks of q8 straddle rows, so those are coded afresh. */
kernel void gather(ROLE_ARGUMENTS(to), ROLE_ARGUMENTS(old), ROLE_ARGUMENTS(fresh),
                   global const int *rows, uint row_length, uint count, uint size, uint format)
{
    const bool is_q8 = format == FORMAT_Q8 || format == FORMAT_Q8_NONNEGATIVE;
    const ulong first = get_global_id(0) * Q8_BLOCK;
    if (first >= count)
        return;
    vec block = 0;
    for (uint i = first; i < first + Q8_BLOCK && i < count; i++) {
        const long source = source_of(rows, row_length, i);
        global uchar *from = source < 0 ? fresh : old;
        const ulong codes = source < 0 ? fresh_codes : old_codes;
        const ulong element = source < 0 ? ~source : source;
        const ulong bases = source < 0 ? fresh_bases : old_bases;
        if (is_q8)
            block = LANES == (int)(i - first) ? (vec)decode_one(from, codes, bases, element, format)
                                              : block;
        else if (size == 4)
            ((global uint *)to)[to_codes + i] = ((global uint *)from)[codes + element];
        else if (size == 2)
            ((global ushort *)to)[to_codes + i] = ((global ushort *)from)[codes + element];
        else
            to[to_codes + i] = from[codes + element];
    }
    if (is_q8) {
        ushort base;
        *(global uchar16 *)(to + to_codes + first) = to_q8(block, &base, format, 0);
        ((global ushort *)to)[to_bases + first / Q8_BLOCK] = base;
    }
}
