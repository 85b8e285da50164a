talweg_test(device SOURCES device.c ONCE)
