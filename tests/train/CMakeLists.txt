talweg_test(clblast SOURCES clblast.c LIBRARIES PkgConfig::CLBlast ONCE)
