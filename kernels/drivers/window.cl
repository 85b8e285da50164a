/* For drivers that take a bank through the scratch a window at a time. The scratch holds one or
 * more planes, each with an fp32 value for every element of the window. */
#pragma once

#include "step/values.cl"

/* A window may begin and end within a tile. */
INLINE void tw_narrow_to_window(tw_tile *tile, tw_launch launch)
{
    const uint first = tile->tensor.offsets[SPACE_STATE];
    tile->begin = max(tile->begin, sub_sat(launch.window_begin, first));
    tile->end = min(tile->end, sub_sat(launch.window_end, first));
    tile->tensor.scratch = first - launch.window_begin; /* modulo 2^32 */
    tile->window_size =
        tw_divide_up(launch.window_end - launch.window_begin, TW_ALIGNMENT) * TW_ALIGNMENT;
}

INLINE global vec *tw_in_window(const tw_tile *tile, uint plane, uint i)
{
    global float *values = (global float *)tile->scratch + (size_t)plane * tile->window_size;
    return (global vec *)(values + ((uint)tile->tensor.scratch + i));
}

#define NARROW tw_narrow_to_window
