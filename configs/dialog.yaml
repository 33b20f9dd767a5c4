# about: Your own dialogues, with HRED
# size: your own files (--data.train)
# licence: that of your files
data:
  class_path: datamodules.DialogDataModule
  init_args:
    variant: dialog
model:
  class_path: models.dialog.HRED
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
