// The ioctls of /dev/kfd.
#pragma once

// Gives 0 or an errno.
int requests_serve(unsigned long request, void *argument);
