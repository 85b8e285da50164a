/* Cards that the system has, but that no OpenCL platform shows, and how to get their drivers. */
#ifndef TW_DEVICE_CARDS_H
#define TW_DEVICE_CARDS_H

#include "device/device.h"

/* How to get a driver on this operating system. */
extern const char tw_driver_advice[];

/* Writes a line of advice for each vendor that has a card here and no GPU among `devices`. */
void tw_advise_on_cards(char *out, size_t size, const tw_device_info *devices, size_t count);

#endif
