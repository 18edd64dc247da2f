"""The `trackers` package's ByteTrack, set up to keep an id through an occlusion. Importing this needs that package.

A box narrows as its object slides behind a pillar. With the stock settings, the prediction goes on narrowing to
nothing and slows down, so the object comes out with a new id.
"""

import numpy as np
from trackers import BIoU, ByteTrackTracker
from trackers.utils.state_representations import XCYCWHStateEstimator

TRACKER_FPS = 30  # the unit of the tracker's clock
LOST_SECONDS = 2  # for which a hidden object keeps its id
BUFFER = 0.6  # of its size, added to each side of a box before it is matched
VELOCITY_NOISE = 0.01  # of the stock value, so that a few frames of a cut box hardly change the speed


class SteadyMotion(XCYCWHStateEstimator):
    """A Kalman filter of centre x, centre y, width, height and their four velocities."""

    def clamp_velocity(self, frame_step: float = 1.0) -> None:
        """Predict no change of size."""
        self.kf.state[6:] = 0

    def set_kf_covariances(
        self,
        measurement_noise: np.ndarray | None = None,
        process_noise: np.ndarray | None = None,
        state_covariance: np.ndarray | None = None,
    ) -> None:
        if process_noise is not None:
            process_noise = process_noise.copy()
            process_noise[4:, 4:] *= VELOCITY_NOISE
        super().set_kf_covariances(measurement_noise, process_noise, state_covariance)


def new_tracker(thresh: float) -> ByteTrackTracker:
    """A tracker in which boxes from the score `thresh` up start tracks, and fainter ones only continue them."""
    return ByteTrackTracker(
        lost_track_buffer=LOST_SECONDS * TRACKER_FPS,
        frame_rate=TRACKER_FPS,
        track_activation_threshold=thresh,
        high_conf_det_threshold=thresh,
        state_estimator_class=SteadyMotion,
        iou=BIoU(BUFFER),
    )
