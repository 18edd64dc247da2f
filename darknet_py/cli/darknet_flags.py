"""What becomes of a Darknet flag that a command does not declare. docs/commands.md lists them all."""

# Each only changes what Darknet shows, so it is left out with a notice. With how many values follow it.
DISPLAY_ONLY = {
    "-dont_show": 0,
    "-show": 0,
    "-show_imgs": 0,
    "-fullscreen": 0,
    "-dontdraw_bbox": 0,
    "-ext_output": 0,
    "-benchmark_layers": 0,
    "-check_mistakes": 0,
    "-cuda_debug_sync": 0,
    "-dontuse_opencv": 0,
    "-s": 1,
    "-chart": 1,
    "-mjpeg_port": 1,
    "-json_port": 1,
}
# Darknet takes these with any command. One that does not declare them runs no network, so they change nothing.
DEVICE_ONLY = {"-i": 1, "-nogpu": 0}
IGNORED = DISPLAY_ONLY | DEVICE_ONLY

# With what to do instead.
UNSUPPORTED = {"-http_post_host": "Follow -json_port or -json_file_output instead."}
