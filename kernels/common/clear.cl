kernel void clear(global uint4 *buffer, ulong count)
{
    if (get_global_id(0) < count)
        buffer[get_global_id(0)] = 0;
}
