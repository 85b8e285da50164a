/* Two norms over each tensor, as kernels/drivers/norms.cl sums them. */
#include "drivers/driver.h"

size_t tw_norm_rounds(const talweg_tensor *tensor, tw_profile profile, unsigned round)
{
    if (profile.group_size == 1)
        return round == 0;
    size_t groups = tw_divide_up(tensor->bank->rows[tensor->index].tile_count, GROUP_FAN_IN);
    for (unsigned before = 0; before < round; before++)
        groups = groups > 1 ? tw_divide_up(groups, GROUP_FAN_IN) : 0;
    return groups;
}
