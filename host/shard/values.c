/* A whole role in host memory, to and from the ranks' spans. */
#include <string.h>

#include "shard/shard.h"
#include "store/values.h"

enum {
    CHUNK = TW_SCRATCH_ELEMENTS
};

typedef uint64_t byte_count(unsigned format, uint64_t count);

/* A chunk at a time, since the transport counts bytes in an int. */
static talweg_status gather(const talweg_tensor *tensor, unsigned role, tw_span all,
                            unsigned format, byte_count *bytes_of, char *data)
{
    tw_communicator *comm = tw_comm_of(tensor->owner);
    for (size_t done = 0; done < all.count; done += CHUNK) {
        const tw_span chunk = {all.begin + done, tw_min(all.count - done, CHUNK)};
        for (int rank = 0; rank < comm->place.size; rank++) {
            const tw_span part = tw_overlap(chunk, tw_span_of(tensor, role, rank));
            comm->counts[rank] = (int)bytes_of(format, part.count);
            comm->offsets[rank] = (int)bytes_of(format, part.begin - chunk.begin);
        }
        TW_TRY(tw_all_gather(comm, data + bytes_of(format, done), comm->counts, comm->offsets));
    }
    return TALWEG_OK;
}

talweg_status tw_assemble_role(const talweg_tensor *tensor, unsigned role, tw_span chunk,
                               unsigned format, void *codes, void *side)
{
    if (role < BINDABLE_ROLES)
        return TALWEG_OK;
    TW_TRY(gather(tensor, role, chunk, format, tw_code_bytes, codes));
    return tw_formats[format].side_bytes ? gather(tensor, role, chunk, format, tw_side_bytes, side)
                                         : TALWEG_OK;
}

talweg_status tw_scatter_values(const talweg_tensor *tensor, unsigned role, const float *values)
{
    tw_communicator *comm = tw_comm_of(tensor->owner);
    const size_t total = tw_whole_size(tensor, role);
    for (size_t first = 0; first < total; first += CHUNK) {
        const size_t count = tw_min(total - first, CHUNK);
        if (comm->place.rank == 0)
            memcpy(comm->scratch, values + first, count * sizeof *values);
        TW_TRY(tw_broadcast(comm, comm->scratch, count * sizeof *values));
        TW_TRY(tw_keep_values(tensor, role, first, count, comm->scratch));
    }
    return TALWEG_OK;
}

talweg_status tw_scatter_codes(const talweg_tensor *tensor, unsigned role,
                               const talweg_tensor *unshared)
{
    tw_communicator *comm = tw_comm_of(tensor->owner);
    const unsigned format = tensor->layout.formats[role];
    const size_t total = tw_whole_size(tensor, role);
    const tw_span own = tw_own_span(tensor, role);
    for (size_t first = 0; first < total; first += CHUNK) {
        const tw_span chunk = {first, tw_min(total - first, CHUNK)}, kept = tw_overlap(chunk, own);
        /* A format with side data is narrower than the scratch, so that data fits behind its codes.
         */
        char *codes = (char *)comm->scratch, *side = codes + tw_code_bytes(format, chunk.count);
        if (comm->place.rank == 0)
            TW_TRY(tw_read_stored(unshared, role, first, chunk.count, codes, side));
        TW_TRY(tw_broadcast(comm, codes, tw_format_size(format, chunk.count)));
        if (kept.count > 0)
            TW_TRY(tw_write_stored(tensor, role, kept.begin - own.begin, kept.count,
                                   codes + tw_code_bytes(format, kept.begin - first),
                                   side + tw_side_bytes(format, kept.begin - first)));
    }
    return TALWEG_OK;
}
