"""Segment lesions in 3-D MRI with Keras, training on patches of which half are centred on a lesion.

dsferry convert sample_data/volumes out/volumes
python examples/mri_volumes.py out/volumes
"""

import argparse

import keras

import readers
from readers.keras import KerasDataset
from readers.transforms import RandomCrop, RandomFlip, ZScore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()

    train, val = readers.open(arguments.dataset, "train"), readers.open(arguments.dataset, "val")
    # Scaled before the crop, a patch has the values that it has in the whole scan, on which the model is tested.
    scale = ZScore(nonzero=True)
    steps = [scale, RandomCrop((12, 12, 12), foreground=0.5), *(RandomFlip(axis=axis) for axis in range(3))]
    patches = KerasDataset(train, 2, shuffle=True, fields=["image", "mask"], transform=steps)
    scans = KerasDataset(val, 2, fields=["image", "mask"], transform=scale)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((None, None, None, train.schema["image"].shape[-1])),
            keras.layers.Conv3D(4, 3, padding="same", activation="relu"),
            keras.layers.Conv3D(2, 1, activation="softmax"),
        ]
    )
    overlap = keras.metrics.IoU(2, [1], sparse_y_pred=False)
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=[overlap])
    model.fit(patches, epochs=arguments.epochs, verbose=2)
    print(f"overlap (IoU) with the lesions of unseen scans: {model.evaluate(scans, verbose=0)[1]:.3f}")


if __name__ == "__main__":
    main()
