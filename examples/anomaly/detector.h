#include "normal.h"

int32_t is_anomalous(const normal_input *readings, normal_workspace *work);
