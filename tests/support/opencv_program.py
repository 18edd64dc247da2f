"""An OpenCV 4 program. `record` runs both under the real OpenCV 4 and on what stands for it."""

import pickle
import sys
from pathlib import Path

import cv2


def record(dnn, cfg, weights, photo, sizes, inner=None):
    """What a program can see of a network, by name."""
    image = cv2.imread(photo)
    net = dnn.readNet(weights, cfg)
    names = net.getLayerNames()
    outputs = net.getUnconnectedOutLayersNames()
    seen = {
        "layers": [(name, net.getLayerId(name), net.getLayer(name).type) for name in names],
        "types": (net.getLayerTypes(), net.getLayersCount("Convolution")),
        "outputs": (outputs, net.getUnconnectedOutLayers(), net.empty(), net.getLayerId("none")),
        "input": (net.getLayer(0).name, net.getLayer(0).outputNameToIndex("im_info")),
    }
    for size in sizes:
        net.setInput(dnn.blobFromImage(image, 1 / 255, size, swapRB=True))
        seen[f"forward {size}"] = net.forward(outputs)
    size = sizes[0]
    seen["profile"] = net.getPerfProfile()[1].shape
    if "Scale" not in net.getLayerTypes():  # OpenCV fails on a batch with [scale_channels]
        net.setInput(dnn.blobFromImages([image, image[::-1]], 1 / 255, size, swapRB=True))
        seen["batch"] = net.forward(outBlobNames=list(outputs[::-1]))
    net.setInput(dnn.blobFromImage(image, size=size, ddepth=cv2.CV_8U), scalefactor=1 / 255, mean=(10, 20, 30))
    seen["bytes"] = net.forward()
    if inner:
        seen["inner"] = net.forward(inner)

    detects = net.getLayer(names[-1]).type == "Region"
    model = dnn.DetectionModel(net) if detects else dnn.ClassificationModel(cfg, weights)
    model.setInputParams(size=size, scale=1 / 255, swapRB=True)
    seen["predict"] = model.predict(image)
    if detects:
        seen["detect"] = model.detect(image, 0.3)
        seen["detect nms"] = model.detect(image, 0.3, 0.2)
        seen["detect nothing"] = model.detect(image, confThreshold=1.0, nmsThreshold=0.4)
        seen["detect across"] = model.setNmsAcrossClasses(True).detect(image, 0.3, 0.2)
    else:
        seen["classify"] = model.classify(image)
        seen["classify softmax"] = model.setEnableSoftmaxPostProcessing(True).classify(image)
    model.setInputSize(*size).setInputScale(1 / 256).setInputMean((3, 2, 1)).setInputSwapRB(False).setInputCrop(True)
    seen["predict cropped"] = model.predict(image)
    return seen


if __name__ == "__main__":
    assert cv2.__version__.startswith("4.")
    arguments = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[1]).write_bytes(pickle.dumps(record(cv2.dnn, *arguments)))
