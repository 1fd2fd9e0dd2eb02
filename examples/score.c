/* Scores one wine, then the same wine with its magnesium sensor broken. Link with the exported wine.c. */
#include <math.h>
#include <stdio.h>

#include "wine.h"

int main(void)
{
    static wine_workspace work;
    float x[wine_VARIABLES] = {13.2f, 1.78f, 2.14f, 11.2f, 100, 2.65f, 2.76f, 0.26f, 1.28f, 4.38f, 1.05f, 3.4f, 1050, 0};

    printf("log likelihood: %.4f\n", (double)wine_log_likelihood(x, &work));
    x[4] = NAN;
    printf("without magnesium: %.4f\n", (double)wine_log_likelihood(x, &work));
    return 0;
}
