r"""Classify MRI slices with Keras, holding out whole patients.

dsferry convert sample_data/mri.h5 out/mri --split val=0.25 --group-by 'patient\d+'
python examples/train_keras.py out/mri
"""

import argparse

import keras

import readers
from readers.tensorflow import tf_dataset
from readers.transforms import CenterCrop, Normalize, RandomFlip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()

    train, val = readers.open(arguments.dataset, "train"), readers.open(arguments.dataset, "val")
    # The crop also pads, so slices of different sizes can share a batch.
    steps = [CenterCrop(48), Normalize(0.25, 0.25)]
    batches = tf_dataset(train, batch_size=8, shuffle=True, transform=[*steps, RandomFlip()])
    held_out = tf_dataset(val, batch_size=32, transform=steps)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((48, 48)),
            keras.layers.Reshape((48, 48, 1)),
            keras.layers.Conv2D(8, 5, activation="relu"),
            keras.layers.GlobalMaxPool2D(),
            keras.layers.Dense(len(train.classes), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(batches, validation_data=held_out, epochs=arguments.epochs, verbose=2).history
    print(f"accuracy on unseen patients: {history['val_accuracy'][-1]:.3f}")


if __name__ == "__main__":
    main()
