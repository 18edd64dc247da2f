"""Which way an image is fitted to a network. It must be the way that the network was trained."""

from dataclasses import dataclass
from typing import cast, get_args

from darknet_py.dialect import ALEXEYAB, PJREDDIE, Dialect, Fit, Version, choose_dialect
from darknet_py.errors import DarknetError, did_you_mean

OLD: Version = (0, 1, 0)  # its header has 16 bytes

# The official detectors that the general rule would stretch, by size and header: yolov2 and yolov2-tiny-voc.
OFFICIAL_LETTERBOXED = {(203_934_260, OLD), (63_471_556, OLD)}


@dataclass(frozen=True)
class FitRule:
    """What a cfg contributes to the choice."""

    letter_box: bool
    yolov1: bool
    uses_alexeyab_keys: bool

    def choose(self, dialect: Dialect, version: Version, size: int) -> tuple[Fit, str]:
        """A detector's fit, and the reason, given its weights file's header and size in bytes."""
        if self.letter_box:
            return "letterbox", "the cfg has letter_box=1"
        if self.yolov1:
            return "stretch", "YOLOv1 is trained so"
        if (size, version) in OFFICIAL_LETTERBOXED:
            return "letterbox", "as Darknet runs this official file"
        fit: Fit = "letterbox" if dialect == PJREDDIE and version == PJREDDIE.version else "stretch"
        return fit, f"the weights header is {'.'.join(map(str, version))}"

    def version_for(self, fit: Fit, dialect: Dialect, floats: int) -> Version | None:
        """The header that makes `choose` give this fit when the file is next loaded, if there is one."""
        for version in (dialect.version, PJREDDIE.version, OLD, ALEXEYAB.version):
            size = 4 * floats + (16 if version == OLD else 20)
            chosen, _ = self.choose(choose_dialect(self.uses_alexeyab_keys, version), version, size)
            if chosen == fit:
                return version
        return None


def fit_named(name: str, detector: bool) -> Fit:
    """The fit that a user asked for by name. A detector must see the whole image, so it cannot crop."""
    fits = ("stretch", "letterbox") if detector else get_args(Fit)
    if name not in fits:
        raise DarknetError(f"The fit is {' or '.join(fits)}, not '{name}'.{did_you_mean(name, fits)}")
    return cast(Fit, name)
