description: "photo_small, fine-tuned on random degradations: for blur, noise, haze and poor light"
base: photo_small
recipe: {robust: true}
search:
  learning_rate: {min: 5.0e-5, max: 2.0e-3, log: true}
  fine_tune: null
