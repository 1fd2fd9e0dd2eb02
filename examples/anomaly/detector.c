/* Raises an alarm for an unlikely set of readings, whichever sensors are working. No floating point is used. */
#include "detector.h"

#include "alarm_levels.h"
#include "normal.c" /* in a firmware tree, build it as a file of its own */

int32_t is_anomalous(const normal_input *readings, normal_workspace *work)
{
    static const int32_t without_sensor[normal_VARIABLES] = WITHOUT_SENSOR;
    int32_t level = ALARM_LEVEL;

    /* A dead sensor is summed out exactly, which shifts the usual score. The alarm level follows it. */
    for (int sensor = 0; sensor < normal_VARIABLES; sensor++) {
        if (readings[sensor] == normal_MISSING) {
            level += without_sensor[sensor];
        }
    }
    return normal_log_likelihood(readings, work) < level; /* normal_SATURATED is below every level */
}
